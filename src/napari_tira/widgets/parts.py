"""Small pieces that the panel is built from."""

import html
from collections.abc import Callable, Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

CAUTION_STYLE = "background: rgba(255, 176, 0, 55); border-radius: 3px; padding: 4px;"
ERROR_STYLE = "background: rgba(255, 60, 60, 65); border-radius: 3px; padding: 4px;"
SMALL_STYLE = "font-size: 11px;"


def label(text: str = "", style: str = "", *, wrap: bool = True) -> QLabel:
    """A label that shows names as they are, never as markup, and never widens the panel."""
    made = QLabel(text)
    made.setTextFormat(Qt.TextFormat.PlainText)
    made.setWordWrap(wrap)
    made.setStyleSheet(f"QLabel {{ {style} }}")
    if wrap:
        policy = made.sizePolicy()
        policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)
        made.setSizePolicy(policy)
    return made


def show_text(target: QLabel, text: str) -> None:
    """Set a label's text, and give up its room when there is none."""
    target.setText(text)
    target.setVisible(bool(text))


def plain_tip(text: str) -> str:
    """A tooltip that wraps, and shows text as it is. Qt would take some names for markup."""
    return f"<p>{html.escape(text)}</p>"


def button(text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
    made = QPushButton(text)
    made.setToolTip(tip)
    made.clicked.connect(lambda: action())
    return made


def row(*widgets: QWidget, stretch: int | None = None) -> QWidget:
    """Widgets side by side. The one at the index `stretch` takes the spare width."""
    layout = QHBoxLayout()
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, int(index == stretch))
    return _holding(layout)


def grid(widgets: Sequence[QWidget], columns: int) -> QWidget:
    """Widgets in rows of equal columns, which share the panel's width and never widen it."""
    layout = QGridLayout()
    for index, widget in enumerate(widgets):
        widget.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        layout.addWidget(widget, *divmod(index, columns))
    return _holding(layout)


def shortened(text: str, length: int) -> str:
    """Text of at most `length` characters. Both ends stay, since names often differ at the end."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}…{text[-((length - 1) // 2) :]}"


def column(*widgets: QWidget) -> QWidget:
    return stack(QWidget(), *widgets)


def stack(holder: QWidget, *widgets: QWidget) -> QWidget:
    """Put widgets into `holder`, one below the other."""
    layout = QVBoxLayout()
    for widget in widgets:
        layout.addWidget(widget)
    return _holding(layout, holder)


def _holding(layout: QLayout, holder: QWidget | None = None) -> QWidget:
    holder = holder or QWidget()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    holder.setLayout(layout)
    return holder


class Folded(QWidget):
    """A section that opens on a click."""

    def __init__(self, title: str, content: QWidget) -> None:
        super().__init__()
        self._title, self._content = title, content
        self.heading = button("", lambda: self.set_open(content.isHidden()))
        self.heading.setStyleSheet("text-align: left; background: transparent; padding: 2px;")
        stack(self, self.heading, content)
        self.set_open(False)

    def set_open(self, is_open: bool) -> None:
        self._content.setVisible(is_open)
        self.heading.setText(f"{'▾' if is_open else '▸'} {self._title}")


class Swappable(QWidget):
    """A place for widgets that depend on the model, and are made again when it changes."""

    def __init__(self) -> None:
        super().__init__()
        self._layout, self._content = QVBoxLayout(), QWidget()
        self._layout.addWidget(self._content)
        _holding(self._layout, self)

    def set_content(self, content: QWidget) -> None:
        self._layout.replaceWidget(self._content, content)
        self._content.hide()
        self._content.deleteLater()
        self._content = content

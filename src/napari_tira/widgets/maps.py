"""Choosing a map, with its color bar or legend, and the read-out of the tile under the pointer."""

import html
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QLabel, QPushButton, QSizePolicy, QSlider, QWidget

from napari_tira.layers.overlays import DEFAULT_OPACITY
from napari_tira.widgets.parts import (
    SMALL_STYLE,
    Swappable,
    button,
    column,
    grid,
    label,
    row,
    shortened,
    stack,
)
from napari_tira.work.session import Session
from tira_engine import task_named
from tira_engine.frontend import Heatmap, heatmaps, legend

# The characters of a task's name that fit on a button, when a row has four buttons or two.
_SHORT_NAME, _LONG_NAME = 5, 16
_HINT = "Point at a tile to read it."


class ColorBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.strip = QLabel()
        self.strip.setFixedHeight(10)
        self.ticks = [label(style=SMALL_STYLE, wrap=wrap) for wrap in (True, False, True)]
        self.ticks[1].setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Preferred)
        self.ticks[2].setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        stack(self, self.strip, row(*self.ticks))

    def show_heatmap(self, heatmap: Heatmap, limits: tuple[float, float]) -> None:
        colors = heatmap.colors()
        stops = ", ".join(f"stop:{i / (len(colors) - 1)} {c}" for i, c in enumerate(colors))
        self.strip.setStyleSheet(f"background: qlineargradient(x1:0, y1:0, x2:1, y2:0, {stops});")
        low, high = heatmap.end_labels(limits)
        for tick, text in zip(self.ticks, (low, heatmap.title, high), strict=True):
            tick.setText(text)


class MapsView(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.buttons: dict[str, QPushButton] = {}
        self._button_place = Swappable()
        self.color_bar, self.legend = ColorBar(), label(style=SMALL_STYLE)
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self.interface = QCheckBox("Interface")
        self.interface.setToolTip("Cyan outlines: tumor tiles with lymphocytes nearby.")
        self.interface.clicked.connect(self._show_interface)
        opacity = QSlider(Qt.Orientation.Horizontal)
        opacity.setValue(round(100 * DEFAULT_OPACITY))
        opacity.valueChanged.connect(lambda percent: session.overlays.set_opacity(percent / 100))
        self.readout = label(_HINT, SMALL_STYLE)
        controls = row(self.interface, label("  Opacity", wrap=False), opacity, stretch=2)
        key = column(self.color_bar, self.legend)
        stack(self, self._button_place, key, controls, self.readout)
        session.maps_changed.connect(self._refresh)
        session.pointed_at.connect(self._read_out)
        session.result_changed.connect(self._read_out)
        self.hide()

    def _offer_maps_of(self, tasks: tuple[str, ...]) -> None:
        texts = _button_texts(tasks)
        if list(texts) != list(self.buttons):
            self.buttons = {
                key: button(text, partial(self._toggle, key), tip)
                for key, (text, tip) in texts.items()
            }
            for made in self.buttons.values():
                made.setCheckable(True)
            columns = 4 if max(map(len, tasks)) <= _SHORT_NAME else 2
            self._button_place.set_content(grid(list(self.buttons.values()), columns))

    def _toggle(self, key: str) -> None:
        overlays = self._session.overlays
        overlays.choose(None if overlays.visible_map() == key else key)
        self._refresh()

    def _show_interface(self, is_shown: bool) -> None:
        self._session.overlays.layers["interface"].visible = is_shown

    def _refresh(self, _: object = None) -> None:
        result, overlays = self._session.result, self._session.overlays
        shown = overlays.visible_map()
        self.setVisible(bool(overlays.layers))
        if result is not None:
            self._offer_maps_of(result.model.tasks)
        for key, made in self.buttons.items():
            made.setEnabled(key in overlays.layers)
            made.setChecked(key == shown)
        outlines = overlays.layers.get("interface")
        self.interface.setEnabled(outlines is not None)
        self.interface.setChecked(outlines is not None and outlines.visible)
        self.legend.setVisible(shown == "tissue")
        self.color_bar.setVisible(shown not in ("tissue", None))
        if result is not None and shown == "tissue":
            self.legend.setText(" ".join(_swatch(*entry) for entry in legend(result).items()))
        elif result is not None and shown in (found := heatmaps(result)):
            self.color_bar.show_heatmap(found[shown], overlays.layers[shown].contrast_limits)

    def _read_out(self, text: str = "") -> None:
        self.readout.setText(text or _HINT)


def _button_texts(tasks: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """The text and the tooltip of each map's button, by the map's key."""
    texts = {
        "attention": ("Attention", "Where the model looked."),
        "tissue": ("Tissue", "The class of each tile."),
    }
    for task in map(task_named, tasks):
        tip = f"Each tile's evidence for and against {task.positive}."
        texts[task.name] = f"{shortened(task.label, _LONG_NAME)} ±", tip
    return texts


def _swatch(name: str, color: str) -> str:
    """One entry of the legend as HTML. It is never split over two lines."""
    text = html.escape(name).replace(" ", "&nbsp;")
    return f'<span style="color: {color}">■</span>&nbsp;{text}&nbsp;'

"""Choosing the slide, its resolution and the model."""

from pathlib import Path

from qtpy.QtWidgets import QComboBox, QFileDialog, QLineEdit, QSizePolicy, QWidget
from superqt import QElidingLabel

from napari_tira.demo.synthetic import SYNTHETIC_NOTICE, is_synthetic
from napari_tira.widgets.parts import (
    CAUTION_STYLE,
    SMALL_STYLE,
    button,
    label,
    row,
    show_text,
    stack,
)
from napari_tira.work.session import Session
from tira_engine import TiraError
from tira_engine.frontend import SLIDE_SUFFIXES

# An OME-Zarr slide is a folder, which is opened by one of the two files at its top.
_PATTERNS = (*(f"*{suffix}" for suffix in SLIDE_SUFFIXES), "zarr.json", ".zattrs")
SLIDE_FILTER = f"Slides ({' '.join(_PATTERNS)});;All files (*)"


class SlideChooser(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.open_button = button("Open slide…", self._browse)
        self.name = QElidingLabel()
        self.name.setTextFormat(label().textFormat())
        self.name.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self.resolution = button("", self._toggle_question, "Change the resolution.")
        self.notice = label(style=CAUTION_STYLE)
        self.mpp = QLineEdit()
        self.mpp.setPlaceholderText("0.5 at 20x, 0.25 at 40x")
        self.mpp.returnPressed.connect(self.use_typed_mpp)
        use = button("Use", self.use_typed_mpp)
        self.question = row(label("Microns per pixel", wrap=False), self.mpp, use, stretch=1)
        top = row(self.open_button, self.name, self.resolution, stretch=1)
        stack(self, top, self.notice, self.question)
        session.slide_changed.connect(self._refresh)
        self._refresh()

    def _browse(self) -> None:
        opened = self._session.opened
        start = str(opened.path.parent) if opened else ""
        path, _ = QFileDialog.getOpenFileName(self, "Open a slide", start, SLIDE_FILTER)
        if path:
            self._session.open(Path(path))

    def _toggle_question(self) -> None:
        self.question.setVisible(self.question.isHidden())

    def use_typed_mpp(self) -> None:
        self._session.attempt(lambda: self._session.set_mpp(_number(self.mpp.text())))

    def _refresh(self) -> None:
        opened, entry, mpp = self._session.opened, self._session.entry, self._session.mpp
        self.name.setText(entry.name if entry else "No slide is open.")
        self.resolution.setText(f"{mpp:.3g} µm/px" if mpp else "")
        self.resolution.setVisible(mpp is not None)
        self.mpp.setText(f"{entry.mpp:g}" if entry and entry.mpp else "")
        self.question.setVisible(opened is not None and mpp is None)
        notice = opened.doubt if opened and mpp is None else ""
        show_text(self.notice, SYNTHETIC_NOTICE if opened and is_synthetic(opened.path) else notice)


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", ".")) if text.strip() else None
    except ValueError as error:
        raise TiraError(
            f"'{text}' is not a number. Enter microns per pixel, such as 0.5."
        ) from error


class ModelChooser(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.recent = QComboBox()
        self.recent.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.recent.activated.connect(lambda: session.load_model(self.recent.currentData()))
        self.load_button = button("Load model…", self._browse, "The folder of a trained model.")
        self.summary = label(style=SMALL_STYLE)
        stack(self, row(self.recent, self.load_button, stretch=0), self.summary)
        session.model_changed.connect(self._refresh)
        session.loading.failed.connect(self._refresh)
        self._show([])

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a model folder"):
            self._session.said.emit("", False)
            self._session.load_model(folder)

    def _refresh(self, _: object = None) -> None:
        self._show([])
        self._session.attempt(lambda: self._show(self._session.worklist.recent_models()))

    def _show(self, recent: list[str]) -> None:
        self.recent.clear()
        for folder in dict.fromkeys([self._session.scorer.folder, *recent, ""]):
            self.recent.addItem(Path(folder).name or "Starter model", folder)
        self.summary.setText(" ".join(self._session.card.summary()))

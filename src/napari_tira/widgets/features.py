"""Scoring a feature file in place of the slide's own pixels."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_tira.widgets.parts import CAUTION_STYLE, SMALL_STYLE, button, label, row, stack
from napari_tira.work.session import Session
from tira_engine.frontend import FEATURE_SUFFIXES, note_of

_FILTER = f"Feature files ({' '.join(f'*{suffix}' for suffix in FEATURE_SUFFIXES)})"


class FeatureChooser(QWidget):
    """Names the file in use, and asks for its recipe where the file does not record one."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.open_button = button(
            "Features…", self._browse, "Score this slide's file from CLAM, TRIDENT or STAMP."
        )
        self.name, self.asked = label(style=SMALL_STYLE), label(style=CAUTION_STYLE)
        self.drop_button = button("Close", lambda: session.use_features(None))
        self.yes_button = button("Yes", session.confirm_recipe)
        self.question = row(self.asked, self.yes_button, stretch=0)
        stack(self, row(self.name, self.drop_button, stretch=0), self.question)
        session.slide_changed.connect(self._refresh)
        session.predicting.busy_changed.connect(self._refresh)
        session.predicting.failed.connect(self._ask)
        self._refresh()

    def _browse(self) -> None:
        opened = self._session.opened
        start = str(opened.path.parent) if opened else ""
        path, _ = QFileDialog.getOpenFileName(self, "Open this slide's features", start, _FILTER)
        if path:
            self._session.use_features(Path(path))

    def _refresh(self, _: object = None) -> None:
        features = self._session.features
        self.setVisible(features is not None)
        self.open_button.setEnabled(self._session.opened is not None)
        self.name.setText(f"Features: {features.path.name}" if features else "")
        self.question.hide()

    def _ask(self, error: Exception) -> None:
        if note_of(error).code == "unstated_recipe":
            recipe = self._session.card.recipe
            self.asked.setText(f"Were they made as this model needs, by {recipe}?")
            self.question.show()

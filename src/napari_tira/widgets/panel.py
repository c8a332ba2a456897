"""The docked panel: the score first, the detail folded away."""

from napari import Viewer  # Before Qt, whose import hook breaks pydantic if that is half loaded.
from qtpy.QtCore import Qt
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import (
    QDockWidget,
    QFrame,
    QLabel,
    QScrollArea,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from napari_tira.layers.slicing import relay_slices
from napari_tira.widgets.choosers import ModelChooser, SlideChooser
from napari_tira.widgets.details import DescriptorTable, RegionTools
from napari_tira.widgets.exporting import ExportButtons
from napari_tira.widgets.features import FeatureChooser
from napari_tira.widgets.gallery import Gallery
from napari_tira.widgets.maps import MapsView
from napari_tira.widgets.organ import OrganChooser
from napari_tira.widgets.parts import ERROR_STYLE, Folded, button, column, label, row, show_text
from napari_tira.widgets.progress import JobProgress
from napari_tira.widgets.scores import ScoresView
from napari_tira.widgets.worklist_page import WorklistPage
from napari_tira.work.jobs import Job
from napari_tira.work.session import Session

_WIDTH_PX = 372
_ANSWERED_BY_AN_OUTLINE = ("no_tumor", "tissue_microarray")


class TiraPanel(QWidget):
    """The Slide and Worklist tabs. All state is in `session`, which the widgets only show."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__()
        relay_slices(napari_viewer)
        self.session = session = Session(napari_viewer, self)
        self.slide, self.model = SlideChooser(session), ModelChooser(session)
        self.features = FeatureChooser(session)
        self.predict_button = button("Predict", self._predict)
        self.predict_button.setStyleSheet("font-weight: bold;")
        self.stop_button = button("Cancel", self._stop)
        self.progress = JobProgress(session.opening, session.predicting)
        self.message = label()
        self.scores, self.maps, self.gallery = ScoresView(), MapsView(session), Gallery(session)
        self.descriptors, self.exports = DescriptorTable(session), ExportButtons(session)
        self.organ = OrganChooser("Organ", lambda o: session.attempt(lambda: session.set_organ(o)))
        self.region_tools = RegionTools(session)
        self.outline_button = button("Outline the tumor", self._outline)
        self.old_result_button = button(
            "Show the old starter's result",
            lambda: session.attempt(session.show_old_starter_result),
        )
        self.sections = {
            "tiles": Folded("Top tiles", self.gallery),
            "region": Folded("Region and tumor outline", self.region_tools),
            "descriptors": Folded("Descriptors", self.descriptors),
        }
        self.worklist = WorklistPage(session)
        self.tabs = QTabWidget()
        self._lay_out()
        session.said.connect(self._say)
        for signal in (session.slide_changed, session.result_changed):
            signal.connect(self._refresh)
        for job in (session.opening, session.predicting, session.loading):
            job.busy_changed.connect(self._refresh)
        session.opening.succeeded.connect(self._show_slide_page)
        self._say("", False)
        self._refresh()
        session.start()

    def _lay_out(self) -> None:
        content = QWidget()
        layout = QVBoxLayout(content)
        layout.setContentsMargins(0, 0, 2, 0)
        layout.setSpacing(4)
        scores = (self.scores, self.outline_button, self.organ)
        for widget in (*scores, self.maps, *self.sections.values(), self.old_result_button):
            layout.addWidget(widget)
        layout.addStretch()
        layout.addWidget(self.model)
        scroll = QScrollArea()
        scroll.setWidget(content)
        scroll.setWidgetResizable(True)
        scroll.setFrameShape(QFrame.Shape.NoFrame)
        scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        actions = row(self.predict_button, self.stop_button, self.features.open_button, stretch=0)
        pages = {
            "Slide": column(
                self.slide, self.features, actions, self.progress, scroll, self.exports
            ),
            "Worklist": self.worklist,
        }
        for title, page in pages.items():
            page.setContentsMargins(4, 6, 4, 4)
            self.tabs.addTab(page, title)
        outer = QVBoxLayout(self)
        outer.setContentsMargins(2, 2, 2, 2)
        outer.addWidget(self.message)
        outer.addWidget(self.tabs, 1)
        self.setMinimumWidth(_WIDTH_PX)

    def showEvent(self, event: QShowEvent) -> None:
        """Title the dock TIRA. napari would use the menu's words, which name only MSI and TMB."""
        super().showEvent(event)
        dock = self.parentWidget()
        while dock is not None and not isinstance(dock, QDockWidget):
            dock = dock.parentWidget()
        if dock is not None and (bar := dock.titleBarWidget()):
            for title in bar.findChildren(QLabel):
                title.setText("TIRA")

    def _predict(self) -> None:
        if self.session.mpp is None and self.slide.mpp.text().strip():
            self.slide.use_typed_mpp()
            if self.session.mpp is None:
                return
        self.session.predict()

    def _outline(self) -> None:
        self.sections["region"].set_open(True)
        self.region_tools.outline_button.click()

    def _stop(self) -> None:
        self.session.opening.stop()
        self.session.predicting.stop()

    def _show_slide_page(self, _: object) -> None:
        self.tabs.setCurrentIndex(0)

    def _say(self, text: str, is_error: bool) -> None:
        self.message.setStyleSheet(ERROR_STYLE if is_error else "")
        show_text(self.message, text)

    def _refresh(self, _: bool = False) -> None:
        session, result = self.session, self.session.result
        is_running = session.predicting.is_busy
        is_busy = is_running or session.opening.is_busy
        self.predict_button.setEnabled(not is_busy)
        self.stop_button.setEnabled(is_busy)
        # Once there is something to keep, ending the run no longer throws anything away.
        self.stop_button.setText("Stop" if is_running and result else "Cancel")
        self.scores.show_result(result, is_running=is_running)
        wants_outline = result is not None and result.reason in _ANSWERED_BY_AN_OUTLINE
        self.outline_button.setVisible(wants_outline and not is_busy)
        self.organ.setVisible(session.entry is not None)
        self.organ.show_organ(session.entry.organ if session.entry else None)
        has_old = bool(session.entry and session.entry.has_old_starter_result)
        self.old_result_button.setVisible(
            has_old and not (result and any(note.code == "old_starter" for note in result.notes))
        )
        self.sections["tiles"].setVisible(bool(result and result.scores))
        self.sections["region"].setVisible(session.opened is not None)
        self.sections["descriptors"].setVisible(bool(result and result.descriptors))

    def jobs(self) -> list[Job]:
        return list(self.findChildren(Job))

    def is_at_rest(self) -> bool:
        return not (self.session.is_drawing or any(job.is_busy for job in self.jobs()))

    def shut_down(self) -> None:
        """Stop all background work, and wait for it to end."""
        for job in self.jobs():
            job.abandon()
        for job in self.jobs():
            job.shut_down()

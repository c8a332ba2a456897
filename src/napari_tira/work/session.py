"""The panel's state and what can be done with it: a slide, a model, a result. No widgets."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_tira.demo.synthetic import is_synthetic, tumor_outline
from napari_tira.layers.drawing import MapDrawer
from napari_tira.layers.following import SlideFollower
from napari_tira.layers.listening import listen_while_alive
from napari_tira.layers.overlays import Overlays
from napari_tira.layers.owned import owned_layers, placement, remove_layers
from napari_tira.layers.reader import slide_layer
from napari_tira.layers.regions import RegionLayers
from napari_tira.work.advice import advised
from napari_tira.work.jobs import Job
from tira_engine import (
    Input,
    ModelCard,
    Prediction,
    StatedRecipe,
    read_model_card,
    read_region,
    read_tumor,
)
from tira_engine.frontend import (
    Choices,
    Entry,
    Features,
    Link,
    OpenSlide,
    Scorer,
    Worklist,
    for_organ,
    note_of,
    readout,
)


class Session(QObject):
    """Widgets call its methods and listen to its signals. Slow work runs in its three jobs."""

    slide_changed = Signal()
    model_changed = Signal()
    result_changed = Signal()
    maps_changed = Signal()
    worklist_changed = Signal()
    pointed_at = Signal(str)
    # A message for the user, and whether it reports a failure. An empty one clears the last.
    said = Signal(str, bool)

    def __init__(self, viewer: Any, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.viewer = viewer
        self.worklist = Worklist()
        self.overlays = Overlays(viewer, self.maps_changed.emit)
        self.regions = RegionLayers(viewer, self._region_changed)
        self.scorer = Scorer("", read_model_card(), self.worklist)
        self.opened: OpenSlide | None = None
        self.entry: Entry | None = None
        self.features: Features | None = None
        self.result: Prediction | None = None
        # Cleared while the user waits for a prediction, so that the worklist's run pauses.
        self.idle = threading.Event()
        self.idle.set()
        self._when_open: tuple[bool, Path | None] = (False, None)
        self._rescore = QTimer(self, singleShot=True, interval=50)
        self._rescore.timeout.connect(self.predict)
        self._follower = SlideFollower(viewer, self._set_slide, self)
        self._drawer = MapDrawer(self.overlays, self)
        self.opening, self.predicting, self.loading = Job(self), Job(self), Job(self)
        self._connect()

    def _connect(self) -> None:
        for job in (self.opening, self.predicting, self.loading, self._drawer):
            job.failed.connect(self.report)
        self.opening.succeeded.connect(self._add_slide)
        self.loading.succeeded.connect(self._use_model)
        self.predicting.shared.connect(self._show)
        self.predicting.succeeded.connect(self._predicted)
        self.predicting.failed.connect(self._drop_provisional)
        self.predicting.busy_changed.connect(self._mark_busy)
        self._drawer.stepped.connect(self.maps_changed)
        self.viewer.cursor.events.position.connect(self._pointer_moved)
        listen_while_alive(self, self.viewer, (self, self._follower, self.overlays, self.regions))

    def start(self) -> None:
        """Load the model that was last used, and follow a slide that is already in the viewer."""
        remove_layers(self.viewer, owned_layers(self.viewer))
        self._follower.catch_up()
        self.attempt(lambda: self.load_model(next(iter(self.worklist.recent_models()), "")))

    @property
    def card(self) -> ModelCard:
        return self.scorer.card

    @property
    def mpp(self) -> float | None:
        return (self.entry and self.entry.mpp) or (self.opened.mpp if self.opened else None)

    @property
    def is_drawing(self) -> bool:
        return self._drawer.is_busy

    def attempt(self, action: Callable[[], object]) -> None:
        """Run something the user asked for. However it fails, they get a message."""
        try:
            action()
        except Exception as error:
            self.report(error)

    def report(self, error: Exception) -> None:
        """Show an error, with the panel's advice. A stop or a question is not marked as one."""
        note = note_of(error)
        is_failure = note.code not in ("cancelled", "unstated_recipe")
        self.said.emit(advised(note), is_failure)

    def load_model(self, folder: Path | str) -> None:
        """Switch to the model in a folder, once it has loaded. '' is the starter model."""
        name = str(Path(folder).resolve()) if folder else ""

        def load(_: Link) -> Scorer:
            scorer = Scorer(name, read_model_card(name), self.worklist)
            scorer.prepare()
            return scorer

        self.loading.start(load)

    def _use_model(self, scorer: Scorer) -> None:
        if scorer != self.scorer:
            was_running, self.scorer = self.predicting.is_busy, scorer
            # The recipe that the user confirmed was the last model's, so ask again.
            self.features = self.features and Features(self.features.path)
            self._restore()
            if was_running or self.features:
                self.predict()
        self.attempt(lambda: self.worklist.use_model(scorer.folder))
        self.model_changed.emit()

    def open(
        self,
        source: Path | Callable[[Link], Path],
        *,
        then_predict: bool = False,
        features: Path | None = None,
    ) -> None:
        """Open a slide, or the one that `source` makes or fetches."""
        self.said.emit("", False)
        self._when_open = then_predict, features
        self.opening.start(
            lambda link: slide_layer(source(link) if callable(source) else source, link.checkpoint)
        )

    def _add_slide(self, layer_data: tuple[Any, dict[str, Any], str]) -> None:
        self.attempt(lambda: self.viewer.add_image(layer_data[0], **layer_data[1]))
        self._follower.catch_up()
        then_predict, features = self._when_open
        if features:
            self.use_features(features)
        elif then_predict:
            self.predict()

    def _set_slide(self, opened: OpenSlide | None) -> None:
        self.regions.clear()
        self.features = None
        if self.opened is not None:
            self.said.emit("", False)
        self.opened = opened
        self.entry = Entry(opened.path, Input.at(opened.path).name) if opened else None
        if opened and opened.given.is_symlink():
            # The worklist keeps the link's name, which may be a pseudonym for its target's.
            self.attempt(lambda: self.worklist.add([opened.given]))
        self._restore()
        if opened and is_synthetic(opened.path):
            self.regions.add(tumor_outline(opened), self.mpp, is_tumor=True)

    def _restore(self) -> None:
        """Drop whatever is running or shown, and show this slide's stored result if it has one."""
        self._rescore.stop()
        self.predicting.abandon()
        self._show(None)
        self.attempt(self._show_stored)
        self.slide_changed.emit()

    def _show_stored(self) -> None:
        if self.opened is None:
            return
        self.entry = self.worklist.entry(self.opened.path, self.card)
        for layer in (self._follower.layer, *self.regions.layers()):
            for attribute, value in placement(self.mpp).items():
                setattr(layer, attribute, value)
        if self.regions.is_empty() and self.features is None:
            stored = self.worklist.result(self.entry, self.card)
            self._show(stored or self.worklist.old_starter_result(self.entry))

    def show_old_starter_result(self) -> None:
        if self.entry is not None:
            self.predicting.abandon()
            self._show(self.worklist.old_starter_result(self.entry))

    def set_organ(self, organ: str | None, paths: Sequence[Path] | None = None) -> None:
        """Name the organ of these slides, or of the open one. Its result gets its call at once."""
        self.worklist.set_organ(paths or ([self.opened.path] if self.opened else []), organ)
        if self.opened is not None:
            self.entry = self.worklist.entry(self.opened.path, self.card)
            self._show(self.result)
        self.worklist_changed.emit()

    def set_mpp(self, mpp: float | None) -> None:
        """Use the user's resolution for this slide from now on; None goes back to the file's."""
        if self.opened is not None:
            self.worklist.set_mpp(self.opened.path, mpp)
            self.said.emit("", False)
            self._restore()
            self.viewer.reset_view()
            self.worklist_changed.emit()

    def use_features(self, path: Path | None) -> None:
        """Score this feature file of the open slide; None goes back to the slide's own pixels."""
        self.features = Features(path) if path else None
        self.said.emit("", False)
        self._restore()
        if path:
            self.predict()

    def confirm_recipe(self) -> None:
        """Take the user's word that the feature file was made the way the model needs."""
        if self.features is not None:
            self.features = Features(self.features.path, StatedRecipe.confirming(self.card.recipe))
            self.predict()

    def import_region(self, path: Path, *, is_tumor: bool = False) -> None:
        if self.opened is None:
            return
        region = (read_tumor if is_tumor else read_region)(path)
        if region.is_everything:
            self.said.emit(f"{path.name} is a result of the whole slide, with no region.", False)
        else:
            self.regions.add(self.opened.placed(region), self.mpp, is_tumor=is_tumor)

    def clear_region(self) -> None:
        had_region = not self.regions.is_empty()
        self.regions.clear()
        if had_region:
            self._restore()
            if self.features:
                self.predict()

    def _region_changed(self) -> None:
        if self.result is not None or self.predicting.is_busy:
            self.predicting.abandon()
            # The numbers are those of another region. The overlays stay until they are replaced.
            self.result = None
            self.result_changed.emit()
            self._rescore.start()

    def predict(self) -> None:
        """Start scoring the open slide, with its regions, outline or feature file."""
        if self.entry is None or self.opened is None:
            self.said.emit("Open a slide first.", True)
            return
        if self.opened.has_changed():
            # Open it again, or the new file's maps would lie on the old file's picture.
            features = self.features.path if self.features else None
            self.open(self.opened.path, then_predict=True, features=features)
            return
        self.said.emit("", False)
        self.attempt(partial(self._start_scoring, self.entry))

    def _start_scoring(self, entry: Entry) -> None:
        choices = Choices(self.regions.region(), self.regions.tumor(), self.features)
        self.predicting.start(partial(self.scorer.score, entry, choices))

    def _pointer_moved(self, _: object) -> None:
        if self.result is not None and len(position := self.viewer.cursor.position) >= 2:
            y_px, x_px = (value / (self.mpp or 1) + 0.5 for value in position[-2:])
            self.pointed_at.emit(readout(self.result, x_px, y_px))

    def _mark_busy(self, is_busy: bool) -> None:
        (self.idle.clear if is_busy else self.idle.set)()

    def _predicted(self, result: Prediction) -> None:
        self._show(result)
        self.worklist_changed.emit()

    def _drop_provisional(self, _: Exception) -> None:
        self._show(None)

    def _show(self, result: Prediction | None) -> None:
        self.result = result and for_organ(result, self.entry.organ if self.entry else None)
        self._drawer.draw(result, self.mpp)
        self.result_changed.emit()

"""Putting a result's maps over the slide a layer at a time, so that the window keeps responding."""

from collections.abc import Iterator

from qtpy.QtCore import QObject, QTimer, Signal

from napari_tira.layers.overlays import Overlays
from tira_engine import Prediction


class MapDrawer(QObject):
    """Adds one layer at each tick of a timer, and emits `stepped` after each."""

    stepped = Signal()
    failed = Signal(object)

    def __init__(self, overlays: Overlays, parent: QObject) -> None:
        super().__init__(parent)
        self._overlays = overlays
        self._steps: Iterator[bool] = iter(())
        self._next_step = QTimer(self, singleShot=True, interval=10)
        self._next_step.timeout.connect(self._step)

    @property
    def is_busy(self) -> bool:
        return self._next_step.isActive()

    def draw(self, result: Prediction | None, mpp: float | None) -> None:
        """Start on this result, and drop what was left to draw of the last."""
        self._steps = self._overlays.showing(result, mpp)
        self._step()

    def _step(self) -> None:
        self._next_step.stop()
        try:
            if next(self._steps, False):
                self._next_step.start()
        except Exception as error:
            self.failed.emit(error)
        self.stepped.emit()

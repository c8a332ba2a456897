"""Keeping track of which slide the viewer shows, however it got there."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QObject, QTimer

from napari_tira.layers.owned import owned_layers, remove_layers
from napari_tira.layers.reader import METADATA_KEY
from tira_engine.frontend import OpenSlide


class SlideFollower(QObject):
    """Follows the viewer's newest slide, and removes the others so that no map lies on them."""

    def __init__(
        self, viewer: Any, on_change: Callable[[OpenSlide | None], None], parent: QObject
    ) -> None:
        super().__init__(parent)
        self._viewer, self._on_change = viewer, on_change
        self.layer: Any = None
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self.catch_up)
        viewer.layers.events.inserted.connect(self._layers_changed)
        viewer.layers.events.removed.connect(self._layers_changed)

    def catch_up(self) -> None:
        """Find the newest slide, and call `on_change` if it is another than before."""
        viewer = self._viewer
        slides = [layer for layer in viewer.layers if METADATA_KEY in layer.metadata]
        newest = slides[-1] if slides else None
        # Plugins are handed proxies of layers, which are equal but never identical.
        if newest != self.layer:
            self.layer = newest
            remove_layers(viewer, [*owned_layers(viewer), *slides[:-1]])
            self._on_change(None if newest is None else newest.metadata[METADATA_KEY])
            viewer.canvas.overlays.scale_bar.visible = newest is not None
            viewer.reset_view()

    def _layers_changed(self, event: Any) -> None:
        # napari is still announcing this layer, and must finish before others come or go.
        if METADATA_KEY in event.value.metadata:
            self._soon.start()

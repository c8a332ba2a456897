"""Bringing the news of napari's slicing thread to the window without freezing it.

napari makes and drops a Qt connection on that thread for each slice. Under PySide, dropping one
holds a lock of Qt's while it waits for Python's, and the window's thread takes the two in the other
order whenever it draws an icon. Emitting on a connection that stays never holds both.
"""

from typing import Any

from qtpy.QtCore import QObject, Signal


class _Relay(QObject):
    _arrived = Signal(object)

    def __init__(self, qt_viewer: Any) -> None:
        super().__init__(qt_viewer)
        self._arrived.connect(self._deliver)

    def send(self, event: Any) -> None:
        self._arrived.emit(event)

    def _deliver(self, event: Any) -> None:
        qt_viewer: Any = self.parent()
        qt_viewer._on_slice_ready(event)


def relay_slices(viewer: Any) -> None:
    """napari has no public way to ask for this, so the proxy that plugins get is stepped past."""
    viewer = getattr(viewer, "__wrapped__", viewer)
    qt_viewer, ready = viewer.window._qt_viewer, viewer._layer_slicer.events.ready
    if qt_viewer.findChild(_Relay) is None:
        ready.connect(_Relay(qt_viewer).send)
        ready.disconnect(qt_viewer._on_slice_ready)

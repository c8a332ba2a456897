"""Passing the images that napari reads on its slicing thread to the window, without a deadlock.

napari makes and drops a Qt connection on that thread for each slice. Under PySide, dropping one
holds a lock of Qt's while it waits for Python's, and the window's thread takes the two in the other
order whenever it draws an icon. Emitting on a connection that stays never holds both.
"""

import logging
from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QObject, Signal

_log = logging.getLogger(__name__)


class _Relay(QObject):
    _arrived = Signal(object)

    def __init__(self, qt_viewer: QObject) -> None:
        super().__init__(qt_viewer)
        self._arrived.connect(self._deliver)

    def send(self, event: Any) -> None:
        self._arrived.emit(event)

    def _deliver(self, event: Any) -> None:
        _receiver(self.parent())(event)


def _receiver(qt_viewer: Any) -> Callable[[Any], None]:
    receiver: Callable[[Any], None] = qt_viewer._on_slice_ready
    return receiver


def relay_slices(viewer: Any) -> None:
    """Have this viewer's slices delivered over one lasting connection.

    napari has no public way to ask for that, so this uses its private names. If a later napari
    lacks one of them, nothing is changed.
    """
    viewer = getattr(viewer, "__wrapped__", viewer)
    try:
        qt_viewer, ready = viewer.window._qt_viewer, viewer._layer_slicer.events.ready
        receiver, connect, disconnect = _receiver(qt_viewer), ready.connect, ready.disconnect
        is_relayed = qt_viewer.findChild(_Relay) is not None
    except AttributeError as error:
        _log.info("This napari delivers its own slices: %s", error)
        return
    if not is_relayed:
        connect(_Relay(qt_viewer).send)
        disconnect(receiver)

"""Disconnecting a closed panel from the viewer, which would otherwise go on calling it."""

import weakref
from collections.abc import Iterable
from itertools import product
from typing import Any

from napari.utils.events import disconnect_events
from qtpy.QtCore import QObject


def listen_while_alive(owner: QObject, viewer: Any, listeners: Iterable[object]) -> None:
    """Disconnect the listeners from the viewer's events once `owner` is destroyed."""
    # PyQt crashes if a slot is garbage-collected together with its sender. A finalizer is safe
    # as the slot, because Python keeps it alive until it has run.
    detach = weakref.finalize(owner, _detach, viewer, [weakref.ref(one) for one in listeners])
    detach.atexit = False
    owner.destroyed.connect(detach)


def _detach(viewer: Any, listeners: list["weakref.ref[Any]"]) -> None:
    sources = (viewer.layers, viewer.cursor, viewer.scene.camera, *viewer.layers)
    for source, listener in product(sources, listeners):
        if listener() is not None:
            disconnect_events(source.events, listener())

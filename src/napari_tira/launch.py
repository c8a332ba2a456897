"""Starting napari with the panel docked."""

import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_tira.widgets.panel import TiraPanel


def open_window(model: Path | str | None = None) -> tuple[Any, "TiraPanel"]:
    # Reading the slide off the window's thread is a global setting of napari. As a variable it
    # holds for this window alone, and is not written to the user's preferences.
    os.environ.setdefault("NAPARI_ASYNC", "1")
    import napari

    viewer = napari.Viewer(title="napari-tira")
    # Only now: PySide's import hook breaks pydantic if that is still half loaded.
    from qtpy.QtCore import Qt

    from napari_tira.widgets.panel import TiraPanel

    panel = TiraPanel(viewer)
    viewer.window.add_dock_widget(panel, name="TIRA", area="right")
    # napari collects garbage whenever a layer goes, and would walk through all of torch each time.
    panel.session.loading.succeeded.connect(
        lambda _: gc.freeze(), Qt.ConnectionType.SingleShotConnection
    )
    if model is not None:
        panel.session.load_model(model)
    return viewer, panel


def run_window(model: Path | str | None, prepare: Callable[["TiraPanel"], None]) -> None:
    """Show the window, and return when the user closes it."""
    _, panel = open_window(model)
    prepare(panel)
    import napari

    napari.run()

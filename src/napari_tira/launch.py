"""Starting napari with the panel docked."""

import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_tira.widgets.panel import TiraPanel


def open_window(model: Path | str | None = None) -> tuple[Any, "TiraPanel"]:
    """Make a viewer and its panel. `model` is a folder, '' the starter, and None the last used."""
    # Reading the slide off the window's thread is a global setting of napari. As a variable it
    # holds for this window alone, and is not written to the user's preferences.
    os.environ.setdefault("NAPARI_ASYNC", "1")
    import napari

    viewer = napari.Viewer(title="napari-tira")
    # Qt is imported after napari, because PySide's import hook breaks a half-loaded pydantic.
    from qtpy.QtCore import Qt

    from napari_tira.widgets.panel import TiraPanel

    panel = TiraPanel(viewer)
    viewer.window.add_dock_widget(panel, name="TIRA", area="right")
    # napari collects garbage whenever a layer goes. Freezing lets that skip all of torch's objects.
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

"""The layers that the panel puts over a slide: their mark, their placement and their removal."""

from collections.abc import Iterable
from typing import Any

# Marks overlays and regions, so that those of a closed panel can be cleared away too.
OWNED_KEY = "tira_owned"


def placement(mpp: float | None) -> dict[str, Any]:
    """Scale and units for a layer in level-0 pixels. The scale bar needs units on every layer."""
    return {"scale": (mpp or 1.0,) * 2, "units": ("um" if mpp else "px",) * 2}


def owned_layers(viewer: Any) -> list[Any]:
    return [layer for layer in viewer.layers if OWNED_KEY in layer.metadata]


def remove_layers(viewer: Any, layers: Iterable[Any]) -> None:
    """Remove them in one go, since napari collects garbage after each removal, which is slow."""
    if present := [layer for layer in layers if layer in viewer.layers]:
        with viewer.layers.batched_update():
            for layer in present:
                viewer.layers.remove(layer)

"""Opening a slide as a napari image layer, in microns where its resolution is known."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from napari_tira.layers.owned import placement
from tira_engine.frontend import OnProgress, OpenSlide, is_whole_slide, quiet

METADATA_KEY = "tira"
LayerData = tuple[list[Any], dict[str, Any], str]


def slide_layer(path: Path | str, on_progress: OnProgress = quiet) -> LayerData:
    """The layer of a slide. Its metadata holds the `OpenSlide`, which is how the panel finds it."""
    opened = OpenSlide.at(path, on_progress)
    attributes = {
        "name": opened.name,
        "rgb": True,
        "multiscale": True,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "metadata": {METADATA_KEY: opened},
        **placement(opened.mpp),
    }
    return opened.levels, attributes, "image"


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    """napari's reader hook. It takes whole slides, and leaves ordinary images to other readers."""
    if not all(is_whole_slide(Path(one)) for one in _listed(path)):
        return None
    return lambda paths: [slide_layer(one) for one in _listed(paths)]


def _listed(path: str | list[str]) -> list[str]:
    return path if isinstance(path, list) else [path]

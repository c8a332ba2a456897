"""Opening a slide as a napari image layer, in microns where its resolution is known."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_tira.owned import placement
from napari_tira.pyramid import Level, pyramid
from napari_tira.stamps import file_stamp
from tira_engine.core.errors import ResolutionError
from tira_engine.core.progress import OnProgress, quiet
from tira_engine.slides.opening import open_slide
from tira_engine.slides.readers import is_whole_slide, named_slide, slide_stem
from tira_engine.slides.resolution import resolve
from tira_engine.slides.slide import Slide

METADATA_KEY = "tira"
LayerData = tuple[list[Level], dict[str, Any], str]


@dataclass(frozen=True, eq=False)
class OpenSlide:
    """What a slide layer carries in its metadata. With no `mpp`, `doubt` says why not.

    `given` is the path that the user chose, which may be a link to `path`.
    """

    path: Path
    given: Path
    slide: Slide
    levels: list[Level]
    stamp: str | None
    mpp: float | None
    doubt: str = ""

    def __deepcopy__(self, _: object) -> "OpenSlide":
        # napari copies a layer's metadata with the layer, and an open file cannot be copied.
        return self


def slide_layer(path: Path | str, on_progress: OnProgress = quiet) -> LayerData:
    given, path = Path(path).absolute(), named_slide(Path(path).resolve())
    stamp, slide = file_stamp(path), open_slide(path)
    try:
        levels = pyramid(slide, on_progress)
    except BaseException:
        slide.close()
        raise
    # napari never says when it is done with a layer's data, so the file closes with the data.
    weakref.finalize(levels[0], slide.close)
    try:
        opened = OpenSlide(
            path, given, slide, levels, stamp, resolve(path.name, slide.recorded, None).mpp
        )
    except ResolutionError as error:
        opened = OpenSlide(path, given, slide, levels, stamp, None, error.problem)
    attributes = {
        "name": slide_stem(given),
        "rgb": True,
        "multiscale": True,
        "contrast_limits": (0, 255),
        "interpolation2d": "linear",
        "metadata": {METADATA_KEY: opened},
        **placement(opened.mpp),
    }
    return levels, attributes, "image"


def get_reader(path: str | list[str]) -> Callable[[str | list[str]], list[LayerData]] | None:
    """Ordinary images are left to napari, though the panel opens them as slides if asked to."""
    if not all(is_whole_slide(Path(one)) for one in _listed(path)):
        return None
    return lambda paths: [slide_layer(one) for one in _listed(paths)]


def _listed(path: str | list[str]) -> list[str]:
    return path if isinstance(path, list) else [path]

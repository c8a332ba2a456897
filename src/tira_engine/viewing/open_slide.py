"""A slide that is held open so that a viewer can show it."""

import weakref
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Self

from tira_engine.core.arrays import Ints
from tira_engine.core.errors import ResolutionError
from tira_engine.core.progress import OnProgress, quiet
from tira_engine.prediction.display.pictures import tile_picture
from tira_engine.slides.opening import open_slide
from tira_engine.slides.readers import named_slide, slide_stem
from tira_engine.slides.region import Region
from tira_engine.slides.resolution import resolve
from tira_engine.slides.slide import Slide
from tira_engine.viewing.pyramid import Level, pyramid
from tira_engine.viewing.slide_changes import has_changed, slide_fingerprint


@dataclass(frozen=True, eq=False)
class OpenSlide:
    """A slide's pixels and resolution. Its file closes once nothing refers to `levels` any more.

    Attributes:
        path: The slide's file or folder, with links followed.
        given: The path that the user chose, which may be a link to `path`.
        slide: The reader.
        levels: Lazy (height, width, 3) arrays of 8-bit RGB, from the finest to the coarsest.
        fingerprint: The state of the slide's files when they were opened.
        mpp: The file's own microns per pixel, or None if it has none that can be believed.
        doubt: Why `mpp` is None.
    """

    path: Path
    given: Path
    slide: Slide
    levels: list[Level]
    fingerprint: str | None
    mpp: float | None
    doubt: str = ""

    @classmethod
    def at(cls, path: Path | str, on_progress: OnProgress = quiet) -> Self:
        """Open a slide and read its coarsest levels.

        Raises:
            TiraError: The slide cannot be read.
        """
        given, path = Path(path).absolute(), named_slide(Path(path).resolve())
        fingerprint, slide = slide_fingerprint(path), open_slide(path)
        try:
            levels = pyramid(slide, on_progress)
        except BaseException:
            slide.close()
            raise
        # napari never says when it is done with a layer's data, so the file closes with the data.
        weakref.finalize(levels[0], slide.close)
        try:
            mpp = resolve(path.name, slide.recorded, None).mpp
        except ResolutionError as error:
            return cls(path, given, slide, levels, fingerprint, None, error.problem)
        return cls(path, given, slide, levels, fingerprint, mpp)

    @property
    def name(self) -> str:
        """The name that the user chose the slide by, without its suffix."""
        return slide_stem(self.given)

    def has_changed(self) -> bool:
        """Whether any of the slide's files was changed or replaced since it was opened."""
        return has_changed(self.path, self.fingerprint)

    def placed(self, region: Region) -> Region:
        """An imported region in the pixels of `levels[0]`, whose origin may not be QuPath's."""
        return region.on_plane(self.slide.bounds_origin_px, self.slide.reading.stretch)

    def tile_png(self, xy_px: Ints, tile_px: int, side_px: int) -> bytes:
        """The tile whose corner is at `xy_px`, as a PNG file of `side_px` by `side_px`."""
        png = BytesIO()
        tile_picture(self.slide, xy_px, tile_px, side_px).save(png, "png")
        return png.getvalue()

    def __deepcopy__(self, _: object) -> Self:
        # napari copies a layer's metadata with the layer, and an open file cannot be copied.
        return self

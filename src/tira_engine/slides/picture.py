"""Ordinary pictures: PNG, JPEG, BMP and WebP."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from PIL import Image

from tira_engine.core.arrays import Pixels
from tira_engine.core.errors import SlideError
from tira_engine.slides.slide import Box, Size, Slide, on_white


class PictureSlide(Slide):
    """A picture, held in memory. Its dpi give the shape of its pixels, but not their size.

    If `content` is given, it is read from there, and `path` is only its name.
    """

    def __init__(self, path: Path, content: IO[bytes] | None = None) -> None:
        self.path, self._source = path, content or path
        self._rgb: Pixels | None = None
        with self._image() as image:
            self.levels, info = (Size(*image.size),), image.info
        self.icc_profile = info.get("icc_profile")
        across, down = info.get("jfif_density") or info.get("aspect") or info.get("dpi") or (1, 1)
        self.pixel_aspect = float(down / across) if across else 1.0

    @contextmanager
    def _image(self) -> Iterator[Image.Image]:
        name = self.path.name
        try:
            with Image.open(self._source) as image:
                yield image
        except Image.DecompressionBombError as error:
            raise SlideError(
                f"{name} is too large to hold whole. Save it as a tiled TIFF."
            ) from error
        except (OSError, SyntaxError) as error:
            raise SlideError(f"{name} is damaged or is not a picture ({error}).") from error

    def decoded(self) -> Self:
        """Decode it now, so that damage shows at once and threads do not each decode it."""
        self.read(0, Box(0, 0, 1, 1))
        return self

    def read(self, level: int, box: Box) -> Pixels:
        if self._rgb is None:
            with self._image() as image:
                self._rgb = on_white(image)
        return self._rgb[box.y : box.y + box.height, box.x : box.x + box.width]

    def close(self) -> None:
        self._rgb = None

"""Ordinary pictures: PNG, JPEG, BMP and WebP."""

from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from tira_engine.arrays import Pixels
from tira_engine.errors import SlideError
from tira_engine.slides.slide import Box, Size, Slide, on_white


class PictureSlide(Slide):
    """A picture, held in memory. Its dpi give the shape of its pixels, but not their size.

    With `content`, that is read and `path` only names it.
    """

    def __init__(self, path: Path, content: IO[bytes] | None = None) -> None:
        self.path = path
        try:
            with Image.open(content or path) as image:
                self._rgb, info = on_white(image), image.info
        except Image.DecompressionBombError as error:
            raise SlideError(
                f"{path.name} is too large to hold whole. Save it as a tiled TIFF."
            ) from error
        except (OSError, SyntaxError) as error:
            raise SlideError(f"{path.name} is damaged or is not a picture ({error}).") from error
        self.levels = (Size(self._rgb.shape[1], self._rgb.shape[0]),)
        self.icc_profile = info.get("icc_profile")
        self._density = info.get("jfif_density") or info.get("aspect") or info.get("dpi") or (1, 1)

    @property
    def pixel_aspect(self) -> float:
        across, down = self._density
        return float(down / across) if across else 1.0

    def read(self, level: int, box: Box) -> Pixels:
        return self._rgb[box.y : box.y + box.height, box.x : box.x + box.width]

    def close(self) -> None:
        self._rgb = np.empty((0, 0, 3), np.uint8)

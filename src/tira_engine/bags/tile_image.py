"""One tile image: how many tiles it holds, and their pixels as an encoder gets them."""

import zipfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from tira_engine.core.arrays import Ints, Pixels
from tira_engine.core.errors import ResolutionError, TiraError
from tira_engine.core.notes import Note
from tira_engine.encoders.recipe import USUAL_MPP
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.slides.corrected import corrected
from tira_engine.slides.opening import failures_as_slide_errors
from tira_engine.slides.picture import PictureSlide
from tira_engine.slides.readers import TIFF_SUFFIXES
from tira_engine.slides.reading import Reading
from tira_engine.slides.resolution import Resolution, believable_mpp, resolve
from tira_engine.slides.slide import Box, Size, Slide
from tira_engine.slides.survey import require_fine_enough
from tira_engine.slides.tiff import TiffSlide

AnyPath = Path | zipfile.Path
MAX_TILES_ACROSS = 32
_USUAL_PX = 224
# A tile still counts if this much of its side is missing, since resolutions are rounded.
_MISSING_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class TileImage:
    """An image, with the (N, 2) `cells` of the tiles that fit around its middle: at least one."""

    file: AnyPath
    spec: EncoderSpec
    tile_px: int
    cells: Ints
    reading: Reading

    @classmethod
    def of(cls, file: AnyPath, spec: EncoderSpec, mpp: float | None) -> "TileImage":
        with _opened(file, spec) as image:
            resolution = _resolution(image, mpp)
        require_fine_enough(resolution.mpp, spec.recipe.mpp, spec.max_upsampling)
        height, width = image.size.height_px, image.size.width_px
        tile_px = round(spec.tile_um / resolution.mpp)
        shape = [max(1, int(side / tile_px + _MISSING_SHARE)) for side in (height, width)]
        if max(shape) > MAX_TILES_ACROSS:
            text = (
                f"{file.name} is over {MAX_TILES_ACROSS} tiles across, too large for a tile image. "
                "Name the file itself, to have it read as a slide."
            )
            raise TiraError(Note("not_tile_images", text, name=file.name))
        return cls(file, spec, tile_px, np.argwhere(np.ones(shape)), image.reading.at(resolution))

    def pixels(self) -> Pixels:
        """The area of the tiles, mirrored outward where it does not fill whole fields."""
        with _opened(self.file, self.spec) as image:
            rgb = image.read(0, Box(0, 0, image.size.width_px, image.size.height_px))
        wanted = (self.cells[-1] + 1) * self.tile_px
        margins = np.maximum(0, wanted - rgb.shape[:2] + 1) // 2
        rgb = np.pad(rgb, [(margins[0],) * 2, (margins[1],) * 2, (0, 0)], "reflect")
        top, left = (rgb.shape[:2] - wanted) // 2
        rgb = rgb[top : top + wanted[0], left : left + wanted[1]]
        below, beside = -wanted % (self.spec.tiles_across * self.tile_px)
        return np.pad(rgb, [(0, below), (0, beside), (0, 0)], "symmetric")

    def field(self, pixels: Pixels, field: Ints) -> Pixels:
        """One field of `pixels`, at the encoder's input size."""
        side_px = self.spec.tiles_across * self.tile_px
        top, left = field * side_px
        image = Image.fromarray(pixels[top : top + side_px, left : left + side_px])
        resize = Image.Resampling[self.spec.resize.upper()]
        return np.asarray(image.resize((self.spec.input_px,) * 2, resize))


def _opened(file: AnyPath, spec: EncoderSpec) -> Slide:
    """Open an image with a slide reader, so that its metadata mean the same as a slide's."""
    path, content = Path(file.name), BytesIO(file.read_bytes())
    reader = TiffSlide if file.name.lower().endswith(TIFF_SUFFIXES) else PictureSlide
    with failures_as_slide_errors(file.name):
        return corrected(reader(path, content), spec.recipe.follows_icc)


def _resolution(image: Slide, mpp: float | None) -> Resolution:
    """The resolution that the user gave, or the image's own, or else that of the usual tile."""
    size = image.size
    if mpp is not None or believable_mpp(image.recorded):
        return resolve(image.path.name, image.recorded, mpp)
    if size != Size(_USUAL_PX, _USUAL_PX):
        raise ResolutionError(
            f"{image.path.name} is {size.width_px} x {size.height_px} px, but tiles are "
            f"{_USUAL_PX} px at {USUAL_MPP:g} um/px."
        )
    return Resolution(USUAL_MPP, "the usual tile size")

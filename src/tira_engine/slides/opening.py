"""Choosing the reader for a file."""

from pathlib import Path
from typing import IO

import numpy as np
import openslide
from PIL import Image

from tira_engine.arrays import Pixels
from tira_engine.errors import SlideError, TiraError
from tira_engine.slides.dicom import dicom_series
from tira_engine.slides.slide import Box, Size, Slide, on_white
from tira_engine.slides.tiff import TiffSlide, has_aperio_jpeg_2000
from tira_engine.slides.vendor import VendorSlide

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
VENDOR_SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu"),
    *(".svslide", ".dcm", ".czi", ".avs"),
)
SLIDE_SUFFIXES = VENDOR_SUFFIXES + TIFF_SUFFIXES + PICTURE_SUFFIXES
MAX_SIDE_PX = 1_000_000


class PictureSlide(Slide):
    """An ordinary picture, held in memory. The dpi of such files says nothing of the tissue."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._rgb = read_picture(path, path.name)
        self.levels = (Size(self._rgb.shape[1], self._rgb.shape[0]),)

    def read(self, level: int, box: Box) -> Pixels:
        return self._rgb[box.y : box.y + box.height, box.x : box.x + box.width]

    def close(self) -> None:
        self._rgb = np.empty((0, 0, 3), np.uint8)


def read_picture(file: Path | IO[bytes], name: str) -> Pixels:
    try:
        with Image.open(file) as image:
            return on_white(image)
    except Image.DecompressionBombError as error:
        raise SlideError(f"{name} is too large to hold whole. Save it as a tiled TIFF.") from error
    except (OSError, SyntaxError) as error:
        raise SlideError(f"{name} is damaged or is not a picture ({error}).") from error


def open_slide(path: Path | str) -> Slide:
    """Open a whole-slide image, a TIFF, an ordinary picture, or a folder with one DICOM slide."""
    path = Path(path)
    if path.is_dir():
        path = _dicom_in(path)
    if not path.is_file():
        raise SlideError(f"{path} does not exist.")
    if not path.stat().st_size:
        raise SlideError(f"{path.name} is empty. Copy or download it again.")
    if path.suffix.lower() == ".mrxs" and not path.with_suffix("").is_dir():
        raise SlideError(
            f"{path.name} keeps its pixels in a folder named '{path.stem}', which is not beside "
            "it. Copy the folder too."
        )
    try:
        slide = _reader_for(path)(path)
    except (TiraError, PermissionError):
        raise
    except Exception as error:  # Parsers of damaged files raise errors of every kind.
        raise SlideError(
            f"{path.name} cannot be read as a slide: it is damaged, cut short or of an unknown "
            f"format ({error})."
        ) from error
    if max(slide.size.width_px, slide.size.height_px) > MAX_SIDE_PX:
        slide.close()
        raise SlideError(f"{path.name} is over the limit of {MAX_SIDE_PX:,} pixels a side.")
    return slide


def _reader_for(path: Path) -> type[PictureSlide | TiffSlide | VendorSlide]:
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return PictureSlide
    vendor = openslide.OpenSlide.detect_format(path)
    # Decoding tiles directly is several times faster than OpenSlide on the upper levels.
    if vendor in (None, "generic-tiff") or (vendor == "aperio" and not has_aperio_jpeg_2000(path)):
        return TiffSlide
    return VendorSlide


def _dicom_in(folder: Path) -> Path:
    series = dicom_series(folder)
    if len(series) != 1:
        raise SlideError(f"{folder} is a folder. Choose a slide file in it.")
    return series[0][0]

"""TIFF, OME-TIFF and most SVS, decoded tile by tile with tifffile."""

import logging
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import tifffile

from tira_engine.slides.channels import Encoding, rgb_order
from tira_engine.slides.ome import ome_images
from tira_engine.slides.segmented import SegmentedSlide
from tira_engine.slides.slide import Box, Size
from tira_engine.slides.tiff_level import TiffLevel, cut_short
from tira_engine.slides.tiff_metadata import TiffMetadata

_APERIO_JPEG_2000 = (33003, 33005)
Series = tifffile.TiffPageSeries

# What tifffile would print of a damaged file, our own errors say more plainly.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffSlide(SegmentedSlide):
    """A TIFF file. If `content` is given, it is read from there, and `path` is only its name."""

    def __init__(self, path: Path, content: IO[bytes] | None = None) -> None:
        self.path = path
        self._tiff, self._lock = tifffile.TiffFile(content or path), threading.Lock()
        try:
            index = self._largest_series()
            pyramid = _pyramid(self._tiff, self._tiff.series[index])
            self._tiff_levels = [TiffLevel(path, series, self._lock) for series in pyramid]
            base = self._tiff_levels[0]
            metadata = TiffMetadata(base.key, index)
            self.recorded, self.pixel_aspect = metadata.resolution(), metadata.pixel_aspect()
            self.scenes, self.is_in_strips = metadata.scenes(), not base.key.is_tiled
            self.icc_profile = base.key.iccprofile
            super().__init__(self._tiff_levels, _encoding(path, base, metadata))
        except BaseException:
            self._tiff.close()
            raise
        # QuPath reads OME-TIFF through Bio-Formats, and so does not crop it.
        is_generic = base.key.is_tiled and not (_is_aperio(self._tiff) or self._tiff.is_ome)
        if is_generic and (bounds := _stored_bounds(base)):
            self.bounds = bounds

    def _largest_series(self) -> int:
        """The number of this file's largest image. OME-XML also lists those of other files."""
        areas = {
            index: series.keyframe.imagewidth * series.keyframe.imagelength
            for index, series in enumerate(self._tiff.series)
            if series.kind != "ome" or any(page and page.parent is self._tiff for page in series)
        }
        if not areas:
            raise cut_short(self.path)
        return max(areas, key=areas.__getitem__)

    def require_sound(self, level_size: Size, box: Box) -> None:
        """Raise `SlideError` if the stored bytes under a box of this level show damage."""
        for level in self._tiff_levels:
            if level.size == level_size:
                level.require_sound(box)

    def files(self) -> list[Path]:
        return tiff_files(self.path)

    def close(self) -> None:
        super().close()
        self._tiff.close()


def tiff_files(path: Path) -> list[Path]:
    """The file, and the others over which an OME-TIFF spreads its channels or planes."""
    names: set[str] = set()
    # Parsers of damaged files raise errors of every kind. Opening the slide will report them.
    with suppress(Exception), tifffile.TiffFile(path) as tiff:
        images = ome_images(tiff.ome_metadata) if tiff.ome_metadata else []
        names = {name for image in images if image.is_here for name in image.files}
    return sorted({path, *filter(Path.is_file, (path.parent / name for name in names))})


def has_aperio_jpeg_2000(path: Path) -> bool:
    """Whether it uses Aperio's JPEG 2000, whose colors OpenSlide knows and tifffile may not."""
    with tifffile.TiffFile(path) as tiff:
        return tiff.pages.first.compression in _APERIO_JPEG_2000


def _is_aperio(tiff: tifffile.TiffFile) -> bool:
    return bool(tiff.pages.first.description.startswith("Aperio"))


def _pyramid(tiff: tifffile.TiffFile, main: Series) -> list[list[Series]]:
    """The series of each level, from the finest. Several of one size are planes of a stack.

    tifffile finds steps of 2, 3 and 4, but files also have others.
    """
    base = main.keyframe

    def is_copy(page: tifffile.TiffPage) -> bool:
        is_marked = page.is_tiled and (page.is_reduced or _is_aperio(tiff))
        height_px = base.imagelength * page.imagewidth / base.imagewidth
        slack_px = 1 + base.imagelength / base.imagewidth
        is_smaller = is_marked and abs(page.imagelength - height_px) <= slack_px
        is_alike = (page.dtype, page.samplesperpixel) == (base.dtype, base.samplesperpixel)
        return bool(page.hash == base.hash or (is_smaller and is_alike))

    by_width: dict[int, list[Series]] = defaultdict(list)
    for series in [main] if tiff.is_ome else tiff.series:
        for level in series.levels:
            alike = by_width[level.keyframe.imagewidth]
            is_level = series is main or is_copy(level.keyframe)
            if is_level and all(one.keyframe.hash == level.keyframe.hash for one in alike):
                alike.append(level)
    return [by_width[width] for width in sorted(by_width, reverse=True) if by_width[width]]


def _encoding(path: Path, base: TiffLevel, metadata: TiffMetadata) -> Encoding:
    order, bits = rgb_order(path, metadata.channels(), base.channels), metadata.bits()
    is_rgba = base.key.samplesperpixel == 4 and base.key.photometric == tifffile.PHOTOMETRIC.RGB
    if not is_rgba or base.key.extrasamples == (tifffile.EXTRASAMPLE.UNSPECIFIED,):
        return Encoding(order, bits)
    is_premultiplied = base.key.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,)
    return Encoding(order, bits, "RGBa" if is_premultiplied else "RGBA")


def _stored_bounds(base: TiffLevel) -> Box | None:
    """The box around the stored tiles, if some edge has none. OpenSlide gives QuPath the same."""
    rows, cols = (np.flatnonzero(base.stored(0).any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return None
    box = base.box_of(rows[0], cols[0], rows[-1] - rows[0] + 1, cols[-1] - cols[0] + 1)
    return None if Size(box.width, box.height) == base.size else box

"""TIFF, OME-TIFF and most SVS, decoded tile by tile with tifffile."""

import logging
import threading
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import simplejpeg
import tifffile
from PIL import Image

from tira_engine.arrays import Pixels
from tira_engine.errors import SlideError
from tira_engine.slides.slide import Box, Size, Slide, assemble, on_white
from tira_engine.slides.tiff_resolution import recorded_resolution, scene_count

# A sweep needs two rows of its band at once. Strips are as wide as the slide, so they get more.
_TILE_CACHE_BYTES, _STRIP_CACHE_BYTES = 32 * 2**20, 256 * 2**20
_DECODING_LOCKS = 128
MAX_SEGMENT_PIXELS = 500_000_000
_APERIO_JPEG_2000 = (33003, 33005)
Page = tifffile.TiffPage | tifffile.TiffFrame

# What tifffile would print of a damaged file, our own errors say more plainly.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffSlide(Slide):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._tiff = tifffile.TiffFile(path)
        try:
            self._open()
        except BaseException:
            self._tiff.close()
            raise

    def _open(self) -> None:
        series = self._tiff.series
        if not series:
            raise _cut_short(self.path)
        largest = max(range(len(series)), key=lambda index: series[index].size)
        levels = _levels(self._tiff, series[largest])
        self._planes = [_planes(level) for level in levels]
        self._keys = [level.keyframe for level in levels]
        # tifffile builds a decoder at first use and may seek to do so, which threads must not meet.
        self._decoders = {key: key.decode for key in self._keys}
        first = self._keys[0]
        _require_readable(self.path, first, [page for level in self._planes for page in level])
        self.levels = tuple(Size(key.imagewidth, key.imagelength) for key in self._keys)
        self.recorded = recorded_resolution(self._tiff, first, largest)
        self.icc_profile = first.iccprofile
        self.scenes = scene_count(self._tiff, largest)
        self._lock = threading.Lock()
        budget = _TILE_CACHE_BYTES if first.is_tiled else _STRIP_CACHE_BYTES
        capacity = max(4, budget // int(np.prod(first.chunks)))
        self._decoded = lru_cache(capacity)(self._decode)
        self._decoding = [threading.Lock() for _ in range(_DECODING_LOCKS)]
        self.is_in_strips = not first.is_tiled

    def read(self, level: int, box: Box) -> Pixels:
        return assemble(box, _segment_shape(self._keys[level]), partial(self._segment, level))

    def _segment(self, *place: int) -> Pixels:
        """Threads that read neighboring tiles wait for one another, and decode nothing twice."""
        with self._decoding[hash(place) % _DECODING_LOCKS]:
            return self._decoded(*place)

    def _decode(self, level: int, row: int, col: int) -> Pixels:
        """One stored tile or strip as RGB, whether its channels lie together or apart."""
        key = self._keys[level]
        height, width = _segment_shape(key)
        down, across = -(-key.imagelength // height), -(-key.imagewidth // width)
        parts = [
            self._decode_part(page, key, (plane * down + row) * across + col)
            for page in self._planes[level]
            for plane in range(key.shaped[0])
        ]
        if any(part is None for part in parts):
            return np.full((height, width, 3), 255, np.uint8)
        return _as_rgb(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1), key)

    def _decode_part(self, page: Page, key: tifffile.TiffPage, index: int) -> Any:
        """(height, width, samples), or None where the scanner stored nothing."""
        if not page.databytecounts[index]:
            return None
        with self._lock:
            self._tiff.filehandle.seek(page.dataoffsets[index])
            data = self._tiff.filehandle.read(page.databytecounts[index])
        try:
            if key.compression == tifffile.COMPRESSION.JPEG:
                _require_sound_jpeg(data, page.jpegtables)
            return cast(Any, self._decoders[key](data, index, jpegtables=page.jpegtables)[0])[0]
        except (ValueError, RuntimeError) as error:
            raise SlideError(f"Part of {self.path.name} cannot be decoded ({error}).") from error

    def close(self) -> None:
        self._decoded.cache_clear()
        self._tiff.close()


def _require_sound_jpeg(data: bytes, tables: bytes | None) -> None:
    """tifffile's decoder fills a corrupt tile with grey and says nothing, so another looks first.

    That one knows fewer kinds of JPEG, so only its word on corruption counts.
    """
    whole = tables[:-2] + data[2:] if tables else data
    try:
        simplejpeg.decode_jpeg(whole, "gray", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if "Corrupt JPEG" in str(error) or "Premature end" in str(error):
            raise


def has_aperio_jpeg_2000(path: Path) -> bool:
    """Aperio's own kinds, whose color space OpenSlide knows and tifffile may not."""
    with tifffile.TiffFile(path) as tiff:
        return tiff.pages.first.compression in _APERIO_JPEG_2000


def _levels(
    tiff: tifffile.TiffFile, main: tifffile.TiffPageSeries
) -> list[tifffile.TiffPageSeries]:
    """The pyramid. tifffile finds steps of 2, 3 and 4, but files also have others."""
    base = main.keyframe

    def is_smaller_copy(page: tifffile.TiffPage) -> bool:
        is_marked = page.is_tiled and (page.is_reduced or tiff.is_svs) and not tiff.is_ome
        height_px = base.imagelength * page.imagewidth / base.imagewidth
        slack_px = 1 + base.imagelength / base.imagewidth
        is_alike = (page.dtype, page.samplesperpixel) == (base.dtype, base.samplesperpixel)
        return bool(is_marked and is_alike and abs(page.imagelength - height_px) <= slack_px)

    others = (
        level for one in tiff.series for level in one.levels if is_smaller_copy(level.keyframe)
    )
    by_width = {level.keyframe.imagewidth: level for level in (*others, *main.levels)}
    return [by_width[width] for width in sorted(by_width, reverse=True)]


def _planes(level: tifffile.TiffPageSeries) -> list[Page]:
    """The pages that make one picture: three if the channels are pages, else the first alone."""
    pages = [page for page in level.pages if page is not None]
    channels_are_pages = level.keyframe.samplesperpixel == 1 and level.axes in ("CYX", "SYX")
    return pages[:3] if channels_are_pages and len(pages) >= 3 else pages[:1]


def _segment_shape(page: tifffile.TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


def _as_rgb(samples: Any, page: tifffile.TiffPage) -> Pixels:
    if page.colormap is not None:
        return cast(Pixels, (page.colormap.T[samples[..., 0]] >> 8).astype(np.uint8))
    if samples.dtype == np.uint16:
        samples = (samples >> (page.bitspersample - 8)).astype(np.uint8)
    if samples.shape[-1] < 3:
        return cast(Pixels, np.repeat(samples[..., :1], 3, axis=-1))
    if samples.shape[-1] == 4 and page.extrasamples != (tifffile.EXTRASAMPLE.UNSPECIFIED,):
        return on_white(Image.fromarray(samples))
    return cast(Pixels, samples[..., :3])


def _listed_segments(page: Page) -> int:
    return min(len(page.dataoffsets), len(page.databytecounts))


def _require_readable(path: Path, first: tifffile.TiffPage, pages: list[Page]) -> None:
    colors = tifffile.PHOTOMETRIC
    is_jpeg = first.compression == tifffile.COMPRESSION.JPEG
    known = first.photometric in (colors.RGB, colors.MINISBLACK, colors.PALETTE) or (
        first.photometric == colors.YCBCR and is_jpeg
    )
    if first.dtype not in (np.uint8, np.uint16) or not known:
        raise SlideError(f"{path.name} does not hold RGB pixels. Export it as 8-bit RGB.")
    if np.prod(_segment_shape(first), dtype=float) > MAX_SEGMENT_PIXELS:
        raise SlideError(f"{path.name} is one huge block of pixels. Export it as a tiled TIFF.")
    if any(_listed_segments(page) < np.prod((page.keyframe or first).chunked) for page in pages):
        raise SlideError(f"{path.name} is damaged: its list of tiles is incomplete.")
    end = max(np.add(page.dataoffsets, page.databytecounts).max() for page in pages)
    if end > path.stat().st_size:
        raise _cut_short(path)


def _cut_short(path: Path) -> SlideError:
    return SlideError(f"{path.name} is cut short. Copy or download it again.")

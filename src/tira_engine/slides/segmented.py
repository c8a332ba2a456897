"""A slide that we decode ourselves, segment by segment: what TIFF and OME-Zarr have in common."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from tira_engine.core.arrays import Pixels
from tira_engine.core.errors import SlideError
from tira_engine.slides.channels import Encoding
from tira_engine.slides.focus import sharpest_plane
from tira_engine.slides.reading import Reading
from tira_engine.slides.slide import WHITE, Box, Size, Slide, assemble, rescaled
from tira_engine.slides.stored_level import StoredLevel

# A sweep needs two rows of its band at once. Strips are as wide as the slide, so they get more.
_TILE_CACHE_BYTES, _STRIP_CACHE_BYTES = 32 * 2**20, 256 * 2**20
_DECODING_LOCKS = 128
# A level that is reduced this many times looks the same in every focal plane.
_FOCUS_FREE_DOWNSAMPLE = 8
_BIT_DEPTH_PIXELS = 1_000_000


class SegmentedSlide(Slide):
    """A slide made of stored tiles, strips or chunks. One that is missing has the color `blank`."""

    def __init__(
        self, levels: Sequence[StoredLevel], encoding: Encoding, blank: Pixels = WHITE
    ) -> None:
        base = levels[0]
        base.require_readable(self.path)
        self._levels = [level for level in levels if _can_stand_for(level, base)]
        self.levels = tuple(level.size for level in self._levels)
        self._encoding, self._blank = _with_checked_bits(encoding, self._levels[-1]), blank
        plane = sharpest_plane(self._levels, self._encoding)
        self.reading = Reading(plane=plane, planes=base.planes)
        self._planes = [plane * level.planes // base.planes for level in self._levels]
        self._stored = [
            level.stored(p) for level, p in zip(self._levels, self._planes, strict=True)
        ]
        budget = _STRIP_CACHE_BYTES if self.is_in_strips else _TILE_CACHE_BYTES
        capacity = max(4, budget // (3 * math.prod(base.segment_shape)))
        self._decoded = lru_cache(capacity)(self._decode)
        # Each level has its own locks, since a gap in one is filled from the next finer one.
        self._decoding = [[threading.Lock() for _ in range(_DECODING_LOCKS)] for _ in self.levels]

    def read(self, level: int, box: Box) -> Pixels:
        return assemble(box, self._levels[level].segment_shape, partial(self._segment, level))

    def _segment(self, level: int, row: int, col: int) -> Pixels:
        """A decoded segment. Threads that want the same one wait, so that it is decoded once."""
        with self._decoding[level][hash((row, col)) % _DECODING_LOCKS]:
            return self._decoded(level, row, col)

    def _decode(self, level: int, row: int, col: int) -> Pixels:
        stored = self._levels[level]
        if self._stored[level][row, col]:
            return self._encoding.rgb(stored.samples(self._planes[level], row, col))
        box = stored.box_of(row, col)
        if self._is_blank(level, box):
            return np.broadcast_to(self._blank, (box.height, box.width, 3))
        # Aperio's scanners sometimes leave out a tile of a reduced level that does show tissue.
        edges = rescaled(box.edges, self.levels[level], self.levels[level - 1])
        return self.resampled(level - 1, edges, Size(box.width, box.height), "box")

    def _is_blank(self, level: int, box: Box) -> bool:
        """Whether nothing is stored under a box, in its own level or in any finer one."""
        for finer in range(level, -1, -1):
            under = Box.around(rescaled(box.edges, self.levels[level], self.levels[finer]))
            if self._stored[finer][self._levels[finer].segments_under(under)].any():
                return False
        return True

    def plain_color(self, level: int, box: Box) -> Pixels | None:
        if self._is_blank(level, box):
            return self._blank
        stored = self._levels[level]
        rows, cols = stored.segments_under(box)
        is_whole = self._stored[level][rows, cols].all()
        if is_whole and stored.repeats_one_blank(self._planes[level], rows, cols):
            with suppress(SlideError):
                rgb = self._segment(level, rows.start, cols.start)
                return np.asarray(rgb[0, 0]) if (rgb == rgb[0, 0]).all() else None
        return None

    def close(self) -> None:
        self._decoded.cache_clear()


def _can_stand_for(level: StoredLevel, base: StoredLevel) -> bool:
    """Whether a level may be read in place of the base. With other planes, its focus differs."""
    is_coarse = base.size.width_px >= _FOCUS_FREE_DOWNSAMPLE * level.size.width_px
    is_alike = (level.dtype, level.channels) == (base.dtype, base.channels)
    return is_alike and (level.planes == base.planes or is_coarse)


def _with_checked_bits(encoding: Encoding, level: StoredLevel) -> Encoding:
    """Drop a stated bit depth that the pixels exceed, as when they were stretched to 16 bits."""
    full_bits, plane = 8 * level.dtype.itemsize, level.planes // 2
    encoding = replace(encoding, bits=min(max(8, encoding.bits), full_bits))
    if encoding.bits < full_bits:
        for row, col in level.spread(plane, _BIT_DEPTH_PIXELS).tolist():
            # Lossy compression overshoots a little, so one bit too many proves nothing.
            with suppress(SlideError):
                if level.samples(plane, row, col).max() > 1.25 * 2**encoding.bits:
                    return replace(encoding, bits=full_bits)
    return encoding

"""A slide as the list of lazy arrays that napari draws.

napari reads a whole viewport from the nearest finer level, and the whole of the coarsest level.
So the steps between a file's own levels are filled in by halving, down to a small top.
"""

import functools
import weakref
from contextlib import closing
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from tira_engine.core.arrays import Pixels
from tira_engine.core.errors import SlideError
from tira_engine.core.progress import OnProgress, quiet, track
from tira_engine.core.threads import map_ahead
from tira_engine.slides.slide import Box, Size, Slide, assemble, rescaled

_CHUNK_PX = 512
_CHUNK = (_CHUNK_PX, _CHUNK_PX)
# Three screens' worth, for all levels and slides together.
_CACHED_CHUNKS = 96
_TOP_PX, _KEPT_PX = 1500, 4000
_DAMAGE_RGB = (255, 0, 255)


class Level:
    """The slide at one size, as a lazy (height, width, 3) array that is read a chunk at a time.

    It is read from the file's own level number `native`. Without one, it is made by halving the
    level `finer`.
    """

    dtype = np.dtype(np.uint8)
    ndim = 3
    chunks = (_CHUNK_PX, _CHUNK_PX, 3)

    def __init__(self, slide: Slide, size: Size, native: int | None, finer: "Level | None") -> None:
        self._slide, self._native, self._finer = slide, native, finer
        self.shape = (size.height_px, size.width_px, 3)
        self.size = size.height_px * size.width_px * 3
        self._kept: dict[tuple[int, int], Pixels] = {}

    def _chunk(self, row: int, col: int) -> Pixels:
        kept = self._kept.get((row, col))
        return _recent_chunk(weakref.ref(self), row, col) if kept is None else kept

    def _square(self, x: int, y: int, side_px: int) -> Box:
        return Box(x, y, min(side_px, self.shape[1] - x), min(side_px, self.shape[0] - y))

    def _read_chunk(self, row: int, col: int) -> Pixels:
        y, x = row * _CHUNK_PX, col * _CHUNK_PX
        box = self._square(x, y, _CHUNK_PX)
        if self._native is None:
            assert self._finer is not None
            if (color := self._plain_color(box)) is not None:
                return np.full((box.height, box.width, 3), color, np.uint8)
            double = assemble(
                self._finer._square(2 * x, 2 * y, 2 * _CHUNK_PX), _CHUNK, self._finer._chunk
            )
            return np.asarray(Image.fromarray(double).reduce(2))
        try:
            return self._slide.read(self._native, box)
        except SlideError:
            return np.full((box.height, box.width, 3), _DAMAGE_RGB, np.uint8)

    def _plain_color(self, box: Box) -> Pixels | None:
        """The one color of a box that the file leaves blank, or None if it holds pixels.

        Without this shortcut, opening a huge scan of little tissue would read all of its glass.
        """
        slide, size = self._slide, Size(self.shape[1], self.shape[0])
        native = slide.level_for(slide.size.width_px / size.width_px)
        # Halving rounds sizes up, which moves edges by up to a pixel.
        left, top, right, bottom = box.edges
        edges = max(0, left - 1), max(0, top - 1), right + 1, bottom + 1
        return slide.plain_color(native, Box.around(rescaled(edges, size, slide.levels[native])))

    def __getitem__(self, key: Any) -> Pixels:
        key = (*(key if isinstance(key, tuple) else (key,)), slice(None), slice(None))[:3]
        key = tuple(slice(None) if part is Ellipsis else part for part in key)
        picked = (range(self.shape[axis])[key[axis]] for axis in (0, 1))
        rows, cols = (at if isinstance(at, range) else range(at, at + 1) for at in picked)
        if not rows or not cols:
            return np.empty((len(rows), len(cols), 3), np.uint8)
        (top, bottom), (left, right) = (sorted((at[0], at[-1])) for at in (rows, cols))
        box = Box(left, top, right - left + 1, bottom - top + 1)
        within = (slice(None, None, k.step) if isinstance(k, slice) else 0 for k in key[:2])
        return np.asarray(self._read(box)[(*within, key[2])])

    def _read(self, box: Box) -> Pixels:
        rows = range(box.y // _CHUNK_PX, (box.y + box.height - 1) // _CHUNK_PX + 1)
        cols = range(box.x // _CHUNK_PX, (box.x + box.width - 1) // _CHUNK_PX + 1)
        # Threads decode the chunks in the order in which they are then asked for.
        chunks = map_ahead(lambda place: self._chunk(*place), product(rows, cols))
        with closing(chunks):
            return assemble(box, _CHUNK, lambda *_: next(chunks))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return np.asarray(self[:, :], dtype)

    def load(self, on_progress: OnProgress) -> None:
        """Read every chunk now, so that showing this level later takes no time."""
        rows, cols = (range(-(-side // _CHUNK_PX)) for side in self.shape[:2])
        listed = track(list(product(rows, cols)), "Opening the slide", on_progress)
        self._kept = dict(map_ahead(lambda place: (place, self._read_chunk(*place)), listed))


@functools.lru_cache(_CACHED_CHUNKS)
def _recent_chunk(reference: "weakref.ref[Level]", row: int, col: int) -> Pixels:
    """A chunk, from the cache if it is there. The weak reference lets a slide's file close."""
    level = reference()
    assert level is not None
    return level._read_chunk(row, col)


def pyramid(slide: Slide, on_progress: OnProgress = quiet) -> list[Level]:
    """The slide's levels from full size down, each about half as wide as the one before."""
    levels = [Level(slide, slide.size, 0, None)]
    while max(levels[-1].shape) > _TOP_PX:
        height, width = ((side + 1) // 2 for side in levels[-1].shape[:2])
        near = [i for i, size in enumerate(slide.levels) if 0.7 < size.width_px / width < 1.45]
        native = near[-1] if near else None
        size = Size(width, height) if native is None else slide.levels[native]
        levels.append(Level(slide, size, native, levels[-1]))
    # Coarse levels made by halving are kept in memory: each chunk takes much of the file to read.
    for level in levels:
        if level is levels[-1] or (level._native is None and max(level.shape) <= _KEPT_PX):
            level.load(on_progress)
    return levels

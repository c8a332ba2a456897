"""A slide as the list of lazy arrays that napari draws.

napari reads a whole viewport from the nearest finer level, and the whole of the coarsest level.
So the steps between a file's own levels are filled in by halving, down to a small top.
"""

import functools
from typing import Any

import numpy as np
from PIL import Image

from tira_engine.arrays import Pixels
from tira_engine.errors import SlideError
from tira_engine.progress import OnProgress, quiet, track
from tira_engine.slides.slide import Box, Size, Slide, assemble

_CHUNK_PX = 512
_CACHED_CHUNKS = 48
_TOP_PX = 1500
_DAMAGE_RGB = (255, 0, 255)


class Level:
    """One level, read a chunk at a time: from the file if it is `native`, else from `finer`."""

    dtype = np.dtype(np.uint8)
    ndim = 3
    chunks = (_CHUNK_PX, _CHUNK_PX, 3)

    def __init__(self, slide: Slide, size: Size, native: int | None, finer: "Level | None") -> None:
        self._slide, self._native, self._finer = slide, native, finer
        self.shape = (size.height_px, size.width_px, 3)
        self.size = size.height_px * size.width_px * 3
        self._chunk = functools.lru_cache(_CACHED_CHUNKS)(self._read_chunk)

    def _read_chunk(self, row: int, col: int) -> Pixels:
        y, x = row * _CHUNK_PX, col * _CHUNK_PX
        box = Box(x, y, min(_CHUNK_PX, self.shape[1] - x), min(_CHUNK_PX, self.shape[0] - y))
        if self._native is None:
            assert self._finer is not None
            double = self._finer[2 * y : 2 * (y + box.height), 2 * x : 2 * (x + box.width)]
            return np.asarray(Image.fromarray(double).reduce(2))
        try:
            return self._slide.read(self._native, box)
        except SlideError:
            return np.full((box.height, box.width, 3), _DAMAGE_RGB, np.uint8)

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
        return np.asarray(assemble(box, (_CHUNK_PX, _CHUNK_PX), self._chunk)[(*within, key[2])])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Pixels:
        return np.asarray(self[:, :], dtype)

    def load(self, on_progress: OnProgress) -> None:
        """Read every chunk now, so that showing this level later takes no time."""
        chunks = list(np.ndindex(*(-(-side // _CHUNK_PX) for side in self.shape[:2])))
        for row, col in track(chunks, "Opening the slide", on_progress):
            self._chunk(row, col)


def pyramid(slide: Slide, on_progress: OnProgress = quiet) -> list[Level]:
    levels = [Level(slide, slide.size, 0, None)]
    while max(levels[-1].shape) > _TOP_PX:
        height, width = ((side + 1) // 2 for side in levels[-1].shape[:2])
        near = [i for i, size in enumerate(slide.levels) if 0.7 < size.width_px / width < 1.45]
        native = near[-1] if near else None
        size = Size(width, height) if native is None else slide.levels[native]
        levels.append(Level(slide, size, native, levels[-1]))
    levels[-1].load(on_progress)
    return levels

"""Tiles as a small picture that a viewer can stretch over the slide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tira_engine.core.arrays import Floats, Ints

_MAX_SIDE = 4096


@dataclass(frozen=True, eq=False)
class Raster:
    """A grid laid over a slide's tiles, which says for each of its cells which tile covers it.

    Attributes:
        rows: (height, width) the index of the tile at each cell, or -1 where there is none.
        origin_px: The (x, y) of the grid's corner, in level-0 pixels.
        step_px: The side of a cell, in level-0 pixels.
    """

    rows: Ints
    origin_px: tuple[int, int]
    step_px: int

    @classmethod
    def of(cls, xy_px: Ints, tile_px: int) -> "Raster":
        """The grid for tiles with these (N, 2) corners.

        Tiles that line up get one cell each. Others get smaller cells, as far as a graphics card's
        largest texture allows.
        """
        origin = xy_px.min(axis=0)
        offsets = xy_px - origin
        exact = int(np.gcd.reduce(offsets, axis=None, initial=tile_px))
        step = max(exact, min(tile_px, -(-(int(offsets.max()) + tile_px) // _MAX_SIDE)))
        starts = np.rint(offsets / step).astype(int)
        ends = np.maximum(starts + 1, np.rint((offsets + tile_px) / step).astype(int))
        rows = np.full(ends.max(axis=0)[::-1], -1, np.int32)
        if step == tile_px:
            rows[starts[:, 1], starts[:, 0]] = np.arange(len(xy_px))
        else:
            for row, (left, top, right, bottom) in enumerate(np.hstack([starts, ends]).tolist()):
                rows[top:bottom, left:right] = row
        return cls(rows, (int(origin[0]), int(origin[1])), step)

    def paint(self, values: Floats | Ints, empty: float) -> Any:
        """A picture with each tile's value in its cells, and `empty` in the others."""
        return np.append(values, np.array(empty, values.dtype))[self.rows]

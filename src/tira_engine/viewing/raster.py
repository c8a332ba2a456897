"""Tiles as a small picture that napari can stretch over the slide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tira_engine.core.arrays import Floats, Ints

_MAX_SIDE = 4096


@dataclass(frozen=True, eq=False)
class Raster:
    """`rows` holds the tile that covers each element, or -1. An element is `step_px` wide."""

    rows: Ints
    origin_px: tuple[int, int]
    step_px: int

    @classmethod
    def of(cls, xy_px: Ints, tile_px: int) -> "Raster":
        """One element a tile where they share a lattice; otherwise as fine as a texture allows."""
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
        return np.append(values, np.array(empty, values.dtype))[self.rows]

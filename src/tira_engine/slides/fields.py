"""Fields: the squares of neighboring tiles that go through an encoder together.

A field is `across` tiles a side, and is named by its (row, col) on a lattice of fields that starts
where the tiles' does. Its tiles are numbered in reading order. Most encoders have fields of one.
"""

import math
from collections.abc import Sequence

import numpy as np

from tira_engine.core.arrays import Ints, Pixels


def cells_of(field: Ints, across: int) -> Ints:
    """(across * across, 2) cells of one field."""
    return field * across + np.argwhere(np.ones((across, across)))


def places_in_field(cells: Ints, across: int) -> Ints:
    """(N,) numbers of the cells within their fields."""
    rows, cols = (cells % across).T
    return np.asarray(rows * across + cols)


def fields_of(cells: Ints, across: int) -> tuple[Ints, Ints]:
    """The (F, 2) fields that hold the cells, in reading order, and each cell's row among them."""
    rows, cols = (cells.astype(np.int64) // across).T
    _, first, owners = np.unique(rows << 32 | cols, return_index=True, return_inverse=True)
    return cells[first] // across, owners


def rows_among_fields(cells: Ints, across: int) -> tuple[Ints, Ints]:
    """The (F, 2) fields that hold the cells, and each cell's row among all of their tiles."""
    fields, owners = fields_of(cells, across)
    return fields, owners * across**2 + places_in_field(cells, across)


def split(rgb: Pixels, across: int) -> list[Pixels]:
    """A field's tiles."""
    return [tile for band in np.split(rgb, across) for tile in np.split(band, across, axis=1)]


def joined(tiles: Sequence[Pixels]) -> Pixels:
    """Put tiles together into a field: the reverse of `split`."""
    across = math.isqrt(len(tiles))
    return np.vstack([np.hstack(tiles[at : at + across]) for at in range(0, len(tiles), across)])

"""The orders in which tiles are embedded: as an even sample, or as they are quickest to read."""

import numpy as np

from tira_engine.core.arrays import Ints
from tira_engine.slides.fields import fields_of, places_in_field

_GOLDEN = (5**0.5 - 1) / 2
_BAND_CELLS = 24


def balanced_order(cells: Ints, seed: int, across: int = 1) -> Ints:
    """A seeded permutation of (N, 2) cells in which every cell is equally likely to come early.

    Cells are lined up along a space-filling curve, and then visited in golden-ratio steps from a
    random start, which spaces any number of them almost evenly along the curve. The cells of one
    field, of `across` cells a side, come together, since they are embedded together.
    """
    fields, owners = fields_of(cells, across)
    turns = np.argsort(_along_curve(fields, seed))
    return np.lexsort((places_in_field(cells, across), turns[owners]))


def _along_curve(cells: Ints, seed: int) -> Ints:
    rng = np.random.default_rng(seed)
    shifted = cells.astype(np.int64) + rng.integers(0, 1024, 2)
    curve = np.zeros(len(cells), np.int64)
    for bit in range(24):
        curve |= ((shifted[:, 0] >> bit) & 1) << (2 * bit + 1)
        curve |= ((shifted[:, 1] >> bit) & 1) << (2 * bit)
    turn = (rng.random() + np.arange(len(cells)) * _GOLDEN) % 1
    return np.argsort(curve)[np.argsort(turn)]


def sweeping_order(cells: Ints, *, by_row: bool) -> Ints:
    """A permutation that keeps neighbors together, so that each stored tile is decoded about once.

    Whole rows of a wide slide would not fit a reader's cache, so it goes down one band at a time.
    """
    rows, cols = cells.T
    return np.lexsort((cols, rows) if by_row else (cols, rows, cols // _BAND_CELLS))

"""The order in which tiles are embedded: any beginning of it is an even sample of the tissue."""

import numpy as np

from tira_engine.arrays import Ints

_GOLDEN = (5**0.5 - 1) / 2


def balanced_order(cells: Ints, seed: int) -> Ints:
    """A seeded permutation of (N, 2) cells in which every cell is equally likely to come early.

    Cells are lined up along a space-filling curve, and then visited in golden-ratio steps from a
    random start, which spaces any number of them almost evenly along the curve.
    """
    rng = np.random.default_rng(seed)
    shifted = cells.astype(np.int64) + rng.integers(0, 1024, 2)
    curve = np.zeros(len(cells), np.int64)
    for bit in range(24):
        curve |= ((shifted[:, 0] >> bit) & 1) << (2 * bit + 1)
        curve |= ((shifted[:, 1] >> bit) & 1) << (2 * bit)
    turn = (rng.random() + np.arange(len(cells)) * _GOLDEN) % 1
    return np.argsort(curve)[np.argsort(turn)]

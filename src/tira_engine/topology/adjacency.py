"""Which of a bag's tiles touch one another."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, spatial
from scipy.sparse.csgraph import connected_components

from tira_engine.arrays import Flags, Floats, Ints
from tira_engine.bags.bag import Bag

# In tile sides. It takes in the eight tiles around one, also off a strict lattice.
_REACH = 1.5


@dataclass(frozen=True, eq=False)
class Adjacency:
    """`touching` is (N, N): 1 for each tile with itself and with those around it.

    Without positions, all that is known is that the tiles of one image lie together.
    """

    touching: sparse.csr_array
    has_positions: bool

    @classmethod
    def of(cls, bag: Bag) -> "Adjacency":
        tiling = bag.tiling
        if tiling.xy_px is not None:
            return cls(_touching(tiling.xy_px, tiling.tile_px), True)
        if tiling.xy_um is not None:
            return cls(_touching(tiling.xy_um, bag.recipe.tile_um), True)
        return cls(_touching(2 * _REACH * bag.field_numbers()[:, None], 1), False)

    def means(self, values: Floats) -> Floats:
        """(N,) the mean of each tile's value and those of the tiles around it."""
        return np.asarray(self.touching @ values / self.touching.sum(axis=1))

    def patches(self, tiles: Flags) -> Ints:
        """(N,) numbers that flagged tiles share if flagged tiles join them. The others have 0."""
        numbers, rows = np.zeros(len(tiles), np.int64), np.flatnonzero(tiles)
        numbers[rows] = 1 + connected_components(self.touching[rows][:, rows], directed=False)[1]
        return numbers


def _touching(places: Floats | Ints, side: float) -> sparse.csr_array:
    tree = spatial.KDTree(places)
    # Some tools' files do not say how large their tiles are, but their spacing does.
    side = side or float(np.median(tree.query(places, k=[2])[0]))
    pairs, each = tree.query_pairs(_REACH * side, output_type="ndarray"), np.arange(len(places))
    rows, cols = np.concatenate([pairs, pairs[:, ::-1], np.stack([each, each], axis=1)]).T
    return sparse.csr_array((np.ones(len(rows)), (rows, cols)), shape=(len(places),) * 2)

"""Which of a bag's tiles touch one another."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, spatial
from scipy.sparse.csgraph import connected_components

from tira_engine.bags.bag import Bag
from tira_engine.core.arrays import Flags, Floats, Ints

# Tiles this many tile sides apart touch. That takes in all eight neighbors, even on a loose grid.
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
        if (positions := bag.tiling.positions) is not None:
            return cls(_touching(in_tile_sides(positions, bag)), True)
        # Put each image's tiles on one point of a line, out of reach of the next image's.
        return cls(_touching(2 * _REACH * bag.field_numbers()[:, None]), False)

    def means(self, values: Floats) -> Floats:
        """(N,) the mean of each tile's value and those of the tiles around it."""
        return np.asarray(self.touching @ values / self.touching.sum(axis=1))

    def patches(self, tiles: Flags) -> Ints:
        """(N,) a number for each connected patch of flagged tiles, and 0 for the other tiles."""
        numbers, rows = np.zeros(len(tiles), np.int64), np.flatnonzero(tiles)
        numbers[rows] = 1 + connected_components(self.touching[rows][:, rows], directed=False)[1]
        return numbers


def in_tile_sides(positions: Floats | Ints, bag: Bag) -> Floats:
    """Convert positions from the bag's own unit, pixels or microns, to tile sides."""
    side = bag.recipe.tile_um if bag.tiling.xy_px is None else bag.tiling.tile_px
    # Some tools' files do not say how large their tiles are, but their spacing does.
    return positions / (side or usual_spacing(positions) or 1)


def usual_spacing(positions: Floats | Ints) -> float:
    """The median distance from a tile to the nearest other one."""
    return float(np.median(spatial.KDTree(positions).query(positions, k=[2])[0]))


def joined_within(places: Floats, gap: float) -> Ints:
    """(N,) a number for each connected group of tiles, bridging gaps of `gap` tile sides."""
    pairs = spatial.KDTree(places).query_pairs(_REACH + gap, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(places),) * 2)
    return np.asarray(connected_components(links, directed=False)[1])


def _touching(places: Floats) -> sparse.csr_array:
    pairs = spatial.KDTree(places).query_pairs(_REACH, output_type="ndarray")
    each = np.arange(len(places))
    rows, cols = np.concatenate([pairs, pairs[:, ::-1], np.stack([each, each], axis=1)]).T
    return sparse.csr_array((np.ones(len(rows)), (rows, cols)), shape=(len(places),) * 2)

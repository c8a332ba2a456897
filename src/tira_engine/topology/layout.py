"""The separate pieces of tissue on a slide, and which of them are the specimen."""

from dataclasses import dataclass

import numpy as np

from tira_engine.bags.bag import Bag
from tira_engine.core.arrays import Flags, Floats, Ints
from tira_engine.topology.adjacency import in_tile_sides, joined_within

# Pieces with less glass than this between them came apart from one section.
_SAME_SECTION_UM = 250
_FEWEST_IN_USUAL_PIECE = 4
_LEAST_TUMOR_MM2 = 0.1
_MINOR_TUMOR_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Layout:
    """Where all T tiles of tissue lie, and which piece of tissue each belongs to.

    The bag's own tiles come first, then the flawed and unread ones. Those are included so that a
    line of ink, or the gaps of a sample, do not cut a piece in two.

    Attributes:
        places: (T, 2) positions, in tile sides.
        numbers: (T,) the number of each tile's piece.
        count: How many of the tiles are the bag's own.
        tile_um: A tile's side.
    """

    places: Floats
    numbers: Ints
    count: int
    tile_um: float

    @classmethod
    def of(cls, bag: Bag) -> "Layout | None":
        """A bag's layout. None without positions, or for a sample that hides where the rest is."""
        tiling = bag.tiling
        if tiling.positions is None or not tiling.knows_all_tissue:
            return None
        parts = [tiling.positions, tiling.flawed[:, :2], tiling.unread]
        places = in_tile_sides(np.concatenate(parts, dtype=np.float64), bag)
        numbers = joined_within(places, 0)
        # Another tool's file does not say if it is a sample. If so, most tiles lie almost alone.
        if np.median(np.bincount(numbers)[numbers]) < _FEWEST_IN_USUAL_PIECE:
            return None
        return cls(places, numbers, tiling.count, bag.recipe.tile_um)

    @property
    def pieces(self) -> Ints:
        """(N,) the piece of each of the bag's tiles."""
        return self.numbers[: self.count]

    def specimen(self, is_tumor: Flags) -> Flags:
        """(N,) the tiles of the sections that hold the tumor; all tiles if there is next to none.

        Control tissue lies apart from the specimen, and may itself hold a little tumor. So the
        sections with least tumor are left out, as long as together they hold under a quarter of it.
        """
        tumor_mm2 = is_tumor.mean() * len(self.places) * (self.tile_um / 1000) ** 2
        if tumor_mm2 < _LEAST_TUMOR_MM2 or not self.numbers.any():
            return np.ones(self.count, bool)
        sections = joined_within(self.places, _SAME_SECTION_UM / self.tile_um)[: self.count]
        tumor = np.bincount(sections, is_tumor)
        rising = np.sort(tumor)
        least = rising[np.searchsorted(rising.cumsum(), _MINOR_TUMOR_SHARE * tumor.sum())]
        return np.asarray(tumor[sections] >= least)

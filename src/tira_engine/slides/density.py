"""Folds and see-through ink, which add to the optical density of the tissue that they cover.

Stains differ too much between slides for fixed limits, so a tile is compared with its own slide.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tira_engine.core.arrays import Floats, Pixels

SMALL_PX = 56
_PATCHES_ACROSS, _COVERED_PATCHES = 4, 4
_RED, _GREEN, _BLUE = range(3)
_PERCENTILES = np.array([2, 10, 50, 90, 98])
_LIGHTEST, _LIGHT, _MIDDLE, _DARK, _DARKEST = range(5)
_LEAST_STAINED = 0.15
# How far a floor must lie above the slide's, by channel. Dense muscle comes near in green.
_INK_FLOOR = np.array([0.5, 0.85, 0.5])
# Both stains absorb green most, so a floor that is denser in red or blue is not theirs.
_FOREIGN_HUE = 0.3
_BLOOD_CONTRAST, _BLOOD_RED_SHARE, _FLAT = 0.3, 0.45, 0.1
_FOLD_MIDDLE, _FOLD_DARKEST, _FOLD_LIGHTEST = 1.5, 1.4, 0.2


@dataclass(frozen=True, eq=False)
class Density:
    """A tile's optical density in red, green and blue.

    `levels` is (5, 3), at `_PERCENTILES`. `floor` is (3,): tissue lets light through somewhere in
    most patches of 28 um, and this is the density of that light in the darkest quarter of them.
    """

    levels: Floats
    floor: Floats

    @classmethod
    def of(cls, small: Pixels, glass: Floats) -> "Density":
        """Measure a tile that has been reduced to `SMALL_PX` a side."""
        channels = np.ascontiguousarray(np.moveaxis(small, -1, 0))
        falling = np.sort(channels.reshape(3, -1), kind="stable")[:, ::-1]
        levels = falling[:, _PERCENTILES * SMALL_PX**2 // 100].T
        rows = channels.reshape(3, _PATCHES_ACROSS, -1, SMALL_PX).max(axis=2)
        lightest = rows.reshape(3, _PATCHES_ACROSS**2, -1).max(axis=2)
        floor = np.sort(lightest)[:, _COVERED_PATCHES - 1]
        return cls(np.log(glass / np.maximum(levels, 4)), np.log(glass / np.maximum(floor, 4)))


@dataclass(frozen=True, eq=False)
class Staining:
    """The color of a slide's glass, and the density of a typical tile of its tissue."""

    glass: Floats
    usual: Density

    @classmethod
    def of(cls, tiles: Sequence[Pixels], glass: Floats) -> "Staining | None":
        """Measure a sample of tiles, some perhaps folded or inked. None if none is stained."""
        every = [Density.of(_small(tile), glass) for tile in tiles]
        stained = [one for one in every if one.levels[_MIDDLE, _GREEN] > _LEAST_STAINED]
        if not stained:
            return None
        floor = np.percentile([one.floor for one in stained], 35, axis=0)
        clear = [one for one in stained if not _is_under_film(one, floor)] or stained
        return cls(glass, Density(np.percentile([one.levels for one in clear], 60, axis=0), floor))

    def is_inked(self, tile: Density) -> bool:
        return _is_under_film(tile, self.usual.floor)

    def is_folded(self, tile: Density) -> bool:
        """Whether a tile holds a fold. Crowded cells are dark, but no darker than a nucleus."""
        own, usual = tile.levels[:, _GREEN], self.usual.levels[:, _GREEN]
        return bool(
            own[_MIDDLE] > _FOLD_MIDDLE * usual[_MIDDLE]
            and own[_DARKEST] > _FOLD_DARKEST * usual[_DARKEST]
            and own[_LIGHTEST] > _FOLD_LIGHTEST
        )


def _small(tile: Pixels) -> Pixels:
    return np.asarray(Image.fromarray(tile).resize((SMALL_PX, SMALL_PX), Image.Resampling.BOX))


def _is_under_film(tile: Density, usual_floor: Floats) -> bool:
    added = tile.floor - usual_floor
    if max(added[_RED], added[_BLUE]) - max(added[_GREEN], 0) > _FOREIGN_HUE:
        return True
    is_dense = added > _INK_FLOOR
    return bool(is_dense[_RED] or (is_dense.any() and not _is_blood(tile)))


def _is_blood(tile: Density) -> bool:
    """Whether a red tile is blood, not ink. In red light, blood is flat but inked nuclei show."""
    red, green, _ = tile.levels[_DARK] - tile.levels[_LIGHT]
    return bool(green > _FLAT and red < min(_BLOOD_CONTRAST, _BLOOD_RED_SHARE * green))

"""Checking features and coordinates that were made elsewhere, before they become a bag."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from tira_engine.core.arrays import MAX_TILES, Floats, Ints, as_numpy
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.encoders.lookup import described_encoder
from tira_engine.encoders.recipe import MAX_WIDTH, UNKNOWN, Recipe
from tira_engine.encoders.registry import TIMM_PREFIX
from tira_engine.encoders.statement import Feeding, StatedRecipe, complete_recipe
from tira_engine.slides.resolution import resolve

# A nominal tile size, such as 256 px at 20x, is this far from the true one on some scanners.
TILE_SIZE_RANGE = (0.75, 1.33)
_MAX_COORDINATE = 1e9
_FEWEST_TILES_OF_LATTICE = 16


def checked_features(values: object, name: str) -> Floats:
    """(N, width) finite float32 features. They may share memory with `values`."""
    features = _array(values, "features", name)
    if features.ndim != 2 or features.dtype.kind != "f" or not features.size:
        text = (
            f"{name} holds {features.dtype} values of shape {features.shape}, not a row of "
            "features for each tile. Give floating-point numbers of shape (tiles, width). "
            "Slide-level features cannot be used."
        )
        raise TiraError(Note("bad_features", text, name=name))
    limits = ((MAX_TILES, "tiles"), (MAX_WIDTH, "features a tile"))
    for size, (limit, unit) in zip(features.shape, limits, strict=True):
        if size > limit:
            text = f"{name} is over the limit of {limit:,} {unit}."
            raise TiraError(Note("over_limit", text, name=name, limit=limit))
    with np.errstate(over="ignore"):
        features = features.astype(np.float32, copy=False)
    if len(rows := np.flatnonzero(~np.isfinite(features).all(axis=1))):
        text = (
            f"Some of the features of {name} are not finite: NaN, infinite or too large for "
            f"float32, first in row {rows[0]:,}. Extract them again."
        )
        raise TiraError(Note("not_finite", text, name=name, tiles=len(rows)))
    return features


def checked_coordinates(values: object, tiles: int, name: str) -> Floats:
    """(N, 2) finite float64 positions, one for each of so many tiles."""
    xy = _array(values, "coordinates", name)
    if xy.shape != (tiles, 2):
        problem = f"their shape is {xy.shape}, not {(tiles, 2)}"
    elif xy.dtype.kind not in "iuf" or not (np.abs(xy.astype(np.float64)) < _MAX_COORDINATE).all():
        problem = "some are not finite numbers, or are too large to be pixels"
    else:
        return xy.astype(np.float64)
    text = f"The coordinates of {name} do not give each tile an x and a y: {problem}."
    raise TiraError(Note("bad_coordinates", text, name=name))


def _array(values: object, what: str, name: str) -> NDArray[Any]:
    try:
        return as_numpy(values)
    except (ValueError, TypeError, RuntimeError) as error:
        text = f"The {what} of {name} are not one array ({error})."
        raise TiraError(Note(f"bad_{what}", text, name=name)) from error


def distinct_pixels(xy: Floats, name: str) -> Ints:
    """(N, 2) positions as whole pixels. Two tiles at one place would be counted twice."""
    xy_px = np.rint(xy).astype(np.int64)
    places, counts = np.unique(xy_px, axis=0, return_counts=True)
    if counts.max() > 1:
        x, y = places[counts.argmax()].tolist()
        text = (
            f"{name} has repeated coordinates: {counts.max():,} tiles are at ({x}, {y}). Give "
            "one slide's tiles, once each, in level-0 pixels; or leave the coordinates out."
        )
        raise TiraError(Note("repeated_coordinates", text, name=name, x=x, y=y))
    return xy_px


def step_of(xy: Floats | Ints) -> float:
    """How far apart neighboring tiles lie, even in a sparse sample of them; 0 for a lone tile."""
    gaps = _gaps(xy)
    return float(np.percentile(gaps, 10, method="nearest")) if len(gaps) else 0.0


def _gaps(xy: Floats | Ints) -> Floats:
    """How far each distinct place is from the nearest other one. Empty if there is only one."""
    places = np.unique(xy, axis=0).astype(np.float64)
    if len(places) < 2:
        return np.empty(0)
    return np.asarray(KDTree(places).query(places, [2], p=np.inf)[0])


def tile_side_px(xy_px: Ints, tile_um: float, mpp: float | None, name: str) -> int:
    """A tile's side, from the resolution if that is known, or else from the tiles' spacing.

    If the two disagree, the wrong tiles would count as neighbors, and so as one focus of tumor.
    """
    step_px = round(step_of(xy_px))
    if mpp is None:
        return step_px
    tile_px = max(1, round(tile_um / resolve(name, None, mpp).mpp))
    if TILE_SIZE_RANGE[0] <= step_px / tile_px <= TILE_SIZE_RANGE[1]:
        return tile_px
    # Scattered tiles have no one spacing, and so say nothing against the resolution.
    if len(xy_px) < _FEWEST_TILES_OF_LATTICE or np.median(_gaps(xy_px)) > step_px + 1:
        return tile_px
    text = (
        f"The tiles of {name} lie {step_px} px apart, but {tile_um:g} um at {mpp:g} um/px are "
        f"{tile_px} px. Check the tile size and the resolution, and that the coordinates are "
        "level-0 pixels of tiles that do not overlap."
    )
    raise TiraError(Note("tile_spacing", text, name=name, step_px=step_px, tile_px=tile_px))


def recipe_of_arrays(encoder: str | Recipe, tile_um: float, width: int, name: str) -> Recipe:
    """The recipe of features that the user says were made with this encoder and tile size."""
    if isinstance(encoder, Recipe):
        StatedRecipe(tile_um=tile_um).require_agreement(StatedRecipe.of(encoder), "The recipe")
        recipe = encoder
    elif encoder.startswith(TIMM_PREFIX):
        stated = StatedRecipe(tile_um=float(tile_um))
        recipe = replace(described_encoder(encoder).recipe, revision=UNKNOWN, **stated.parts())
    else:
        stated = StatedRecipe(encoder or None, float(tile_um))
        return complete_recipe(StatedRecipe(), stated, width, "arrays", Feeding(), name)
    recipe.require_width(width, name)
    return recipe

"""Telling a tissue microarray, whose cores are of many patients, from one patient's fragments.

Cores are punched, so they are round and of one size, and they are set in rows at one spacing.
"""

import numpy as np
from scipy.spatial import KDTree

from tira_engine.core.arrays import Flags, Floats, Ints
from tira_engine.topology.layout import Layout

# The least and greatest diameter of a core.
_CORE_UM = (400, 5500)
_FEWEST_TILES = 9
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)
# How far an edge may stray from a circle: by the lattice's steps, and by a share of the radius.
_STRAY_TILES, _STRAY_SHARE = 0.22, 0.025
_LEAST_FILLED = 0.6
# Sizes and spacings within this share of their median count as the same.
_ALIKE = 0.2
# Cores tear and fall off, so only some must be whole, and only some evenly spaced.
_LEAST_WHOLE_SHARE, _LEAST_REGULAR_SHARE = 1 / 3, 0.6
_LEAST_ALIGNMENT = 0.8
_LEAST_VARIANCE_BETWEEN = 0.1


def is_microarray(layout: Layout, features: Floats) -> bool:
    """Whether the pieces are the cores of a tissue microarray.

    Round pieces in a single row could also be serial sections of one biopsy. They count as cores
    only if their (N, width) features differ too much for that.
    """
    sizes = np.bincount(layout.numbers)
    pieces = np.flatnonzero(sizes >= _FEWEST_TILES)
    if len(pieces) < 3:
        return False
    circles = np.array([_circle(layout.places[layout.numbers == piece]) for piece in pieces])
    centers, radii, is_core = circles[:, :2], circles[:, 2], circles[:, 3] > 0
    is_core &= (_CORE_UM[0] <= 2 * radii * layout.tile_um) & (
        2 * radii * layout.tile_um <= _CORE_UM[1]
    )
    if not is_core.any():
        return False
    is_core &= _is_typical(radii, radii[is_core])
    is_sizable = radii > radii[is_core].min(initial=np.inf) / 2
    if is_core.sum() < max(3, _LEAST_WHOLE_SHARE * is_sizable.sum()):
        return False
    cores, others = centers[is_core], centers[is_sizable]
    steps = others[np.ravel(KDTree(others).query(cores, k=[2])[1])] - cores
    if not _are_regular(steps):
        return False
    across_row = np.linalg.svd(cores - cores.mean(axis=0), compute_uv=False)[1]
    is_grid = len(cores) > 3 and across_row / np.sqrt(len(cores)) > np.median(radii[is_core]) / 2
    return bool(is_grid) or _are_unlike(features, layout.pieces, pieces[is_core])


def _circle(places: Floats) -> tuple[float, float, float, bool]:
    """The x, y and radius of the circle that best fits a piece's outline, and whether it does."""
    reach = (places @ _DIRECTIONS.T).max(axis=0) + 0.5
    center, radius = 2 * reach @ _DIRECTIONS / len(reach), float(reach.mean())
    stray = np.std(reach - _DIRECTIONS @ center)
    is_round = stray <= _STRAY_TILES + _STRAY_SHARE * radius
    is_filled = len(places) >= _LEAST_FILLED * np.pi * radius**2
    # A square of a few tiles would also pass as round.
    is_square = len(places) >= np.prod(np.rint(np.ptp(places, axis=0)) + 1)
    return center[0], center[1], radius, bool(is_round and is_filled and not is_square)


def _is_typical(values: Floats, among: Floats) -> Flags:
    return np.asarray(np.abs(values / np.median(among) - 1) <= _ALIKE)


def _are_regular(steps: Floats) -> bool:
    """Whether the (K, 2) steps to the nearest pieces are those of a square or hexagonal grid."""
    lengths, angles = np.hypot(*steps.T), np.arctan2(*steps.T)
    is_usual = _is_typical(lengths, lengths)
    if is_usual.mean() < _LEAST_REGULAR_SHARE:
        return False
    alignment = max(abs(np.exp(1j * fold * angles[is_usual]).mean()) for fold in (4, 6))
    return bool(alignment >= _LEAST_ALIGNMENT)


def _are_unlike(features: Floats, pieces: Ints, cores: Ints) -> bool:
    """Whether much of the features' variance lies between the cores, and not within them."""
    parts = [part for core in cores if len(part := features[pieces == core]) > 1]
    if len(parts) < 2:
        return False
    within = np.mean([part.var(axis=0, ddof=1) for part in parts], axis=0)
    between = np.var([part.mean(axis=0) for part in parts], axis=0, ddof=1)
    share = np.mean(between / (between + within + np.finfo(np.float32).tiny))
    return bool(share >= _LEAST_VARIANCE_BETWEEN)

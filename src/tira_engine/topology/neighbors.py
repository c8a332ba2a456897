"""Neighborhoods of tiles, in coordinates scaled to the unit square."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from tira_engine.core.arrays import Flags, Floats, Ints

# Distances that are equal on paper differ in their last bits; this absorbs the difference.
_ROUNDING = 1e-12
_CHUNK_ELEMENTS = 1_000_000


def unit_square(xy: Floats | Ints) -> Floats:
    """Min-max scaling of each axis. An axis of zero extent maps to 0."""
    shifted = xy.astype(np.float64) - xy.min(axis=0)
    extent = shifted.max(axis=0)
    return np.asarray(shifted / np.where(extent > 0, extent, 1))


def neighbor_means(points: Floats, values: Floats, ks: tuple[int, ...]) -> dict[int, Floats]:
    """For each k, the (N, C) mean of `values` over each tile's k nearest other tiles.

    k is cut to N - 1. Of tiles at the same distance, the one that comes first is the nearer.
    """
    count = len(points)
    if count < 2:
        return {k: np.full(values.shape, np.nan) for k in ks}
    tree, most = KDTree(points), min(max(ks), count - 1)
    means: dict[int, Floats] = {k: np.empty(values.shape) for k in ks}
    for rows in np.array_split(np.arange(count), 1 + count * most // _CHUNK_ELEMENTS):
        nearby = values.T[:, _nearest(tree, rows, most, spare=16)]
        for k in ks:
            means[k][rows] = nearby[..., :k].mean(axis=-1).T
    return means


def _nearest(tree: KDTree, rows: Ints, k: int, spare: int) -> Ints:
    """(rows, k) indices of the nearest neighbors, sorted by distance and then by index.

    `spare` more are looked up, in case some are as far as the k-th. If all of them are, the lookup
    is repeated with more.
    """
    asked = min(k + 1 + spare, tree.n)
    distances, indices = tree.query(tree.data[rows], range(1, asked + 1), workers=-1)
    ranks = np.rint(distances / _ROUNDING).astype(np.int64)
    ranks[indices == rows[:, None]] = -1
    keys = np.sort(ranks * tree.n + indices, axis=1)
    nearest = keys[:, 1 : k + 1] % tree.n
    tied_at_edge = keys[:, k] // tree.n == keys[:, -1] // tree.n
    if asked < tree.n and tied_at_edge.any():
        nearest[tied_at_edge] = _nearest(tree, rows[tied_at_edge], k, 4 * spare)
    return np.asarray(nearest)


def closer_than(points: Floats, others: Floats, distance: float) -> Flags:
    """Whether each point has one of `others` strictly within `distance`."""
    return _kth_distance(points, others, 1, distance) < distance - _ROUNDING


def _kth_distance(points: Floats, others: Floats, k: int, reach: float) -> Floats:
    """Distance to the k-th nearest of `others`; infinite where that is out of reach."""
    distances, _ = KDTree(others).query(points, [k], distance_upper_bound=reach + _ROUNDING)
    return np.asarray(distances)[:, 0]


def dbscan_counts(points: Floats, radius: float, min_samples: int) -> tuple[int, int]:
    """The number of DBSCAN clusters, and of points in them.

    The usual algorithm lists every point's neighbors, which is quadratic when the radius is a
    fixed share of the slide. The two counts need only nearest-neighbor queries.
    """
    core = points[np.isfinite(_kth_distance(points, points, min_samples, radius))]
    if not len(core):
        return 0, 0
    clustered = np.isfinite(_kth_distance(points, core, 1, radius))
    return _connected_groups(core, radius), int(clustered.sum())


def _connected_groups(core: Floats, radius: float) -> int:
    """How many groups the points form, if those within the radius of one another are joined."""
    # Points that share a square of this side are within the radius of one another.
    squares = np.floor(core / (radius / np.sqrt(2))).astype(np.int64)
    places, square_of = np.unique(squares, axis=0, return_inverse=True)
    members = np.split(core[np.argsort(square_of)], np.cumsum(np.bincount(square_of))[:-1])
    trees = [KDTree(points) for points in members]
    linked = np.zeros((len(places), len(places)), bool)
    for a, b in KDTree(places).query_pairs(2, p=np.inf):
        distances, _ = trees[a].query(members[b], distance_upper_bound=radius + _ROUNDING)
        linked[a, b] = np.isfinite(distances).any()
    return int(connected_components(linked, directed=False)[0])

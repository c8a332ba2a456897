"""Turning shapes as people draw them, which may cross themselves, into valid areas."""

from collections.abc import Sequence

import numpy as np
import shapely

from tira_engine.core.arrays import Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note

# Repairing takes time in step with the crossings, and 5,000 vertices can make millions of them.
# An outline drawn with an unsteady hand has fewer crossings than vertices, so those come on top.
MAX_CROSSINGS = 20_000
_EDGES_AT_ONCE = 32


def valid_areas(shapes: Sequence[shapely.Geometry], name: str) -> list[shapely.Geometry]:
    """Each shape as a valid polygon or multipolygon, which is empty if it encloses nothing.

    `name` says where the shapes are from, in the error for those too tangled to repair.
    """
    areas = np.array([_polygons(shape) for shape in shapes], object)
    is_broken = ~shapely.is_valid(areas)
    allowed = MAX_CROSSINGS + int(shapely.get_num_coordinates(areas[is_broken]).sum())
    for area in areas[is_broken]:
        allowed -= _crossings(area, allowed)
        if allowed < 0:
            text = (
                f"The outlines of {name} cross themselves over {MAX_CROSSINGS:,} times, so it is "
                "not clear what they enclose. Their points may be out of order. Draw them again."
            )
            raise TiraError(Note("bad_outline", text, name=name))
    areas[is_broken] = shapely.make_valid(
        areas[is_broken], method="structure", keep_collapsed=False
    )
    return list(areas)


def edges_of(areas: Sequence[shapely.Geometry]) -> Floats:
    """(N, 2, 2): the two ends of every edge of every ring, as x and y."""
    rings = shapely.get_rings(shapely.get_parts(np.array(areas, object)))
    xy, ring = shapely.get_coordinates(rings, return_index=True)
    return np.asarray(np.stack([xy[:-1], xy[1:]], axis=1)[ring[:-1] == ring[1:]])


def _polygons(shape: shapely.Geometry) -> shapely.Geometry:
    """A shape without its points and lines."""
    if isinstance(shape, shapely.Polygon | shapely.MultiPolygon):
        return shape
    parts = shape.geoms if isinstance(shape, shapely.GeometryCollection) else ()
    return shapely.MultiPolygon([one for p in parts for one in shapely.get_parts(_polygons(p))])


def _crossings(area: shapely.Geometry, enough: int) -> int:
    """How many pairs of edges meet that are no neighbors. The count stops once past `enough`."""
    ends = edges_of([area])
    edges = np.asarray(shapely.linestrings(ends[(ends[:, 0] != ends[:, 1]).any(axis=1)]))
    tree, count = shapely.STRtree(edges), 0
    for start in range(0, len(edges), _EDGES_AT_ONCE):
        ours, theirs = tree.query(edges[start : start + _EDGES_AT_ONCE], "intersects")
        count += int(np.sum(theirs > ours + start + 1))
        if count > enough:
            break
    return count

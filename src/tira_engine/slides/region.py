"""Parts of a slide to include or exclude, drawn in the viewer or read from QuPath's GeoJSON."""

import gzip
import json
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from tira_engine.arrays import Flags, Floats
from tira_engine.errors import TiraError

MAX_GEOJSON_BYTES = 256 * 2**20
MAX_NESTING = 32
_EXCLUDING_NAMES = {"ignore", "ignore*", "exclude", "excluded", "artifact", "artefact"}


@dataclass(frozen=True)
class Region:
    """Shapes in level-0 pixels. With nothing to include, all but the excluded is included."""

    include: tuple[shapely.Geometry, ...] = ()
    exclude: tuple[shapely.Geometry, ...] = ()
    # QuPath measures from the corner of the scanned area, which on MRXS and SCN is not (0, 0).
    from_bounds_origin: bool = False

    def on_plane(self, bounds_origin_px: tuple[int, int]) -> "Region":
        """The same region, measured from the corner of the whole level-0 plane."""
        shift = np.array(bounds_origin_px if self.from_bounds_origin else (0, 0))
        include, exclude = (
            tuple(shapely.transform(part, lambda xy: xy + shift) for part in parts)
            for parts in (self.include, self.exclude)
        )
        return Region(include, exclude)

    def identity(self) -> object:
        """The shapes in full, which their `repr` is not."""
        parts = [[shapely.to_wkb(area) for area in areas] for areas in (self.include, self.exclude)]
        return parts, self.from_bounds_origin

    def holds(self, xy_px: Floats) -> Flags:
        """Which of the (N, 2) points belong to the region."""
        inside = np.full(len(xy_px), not self.include)
        points = shapely.STRtree(np.asarray(shapely.points(xy_px)))
        for parts, verdict in ((self.include, True), (self.exclude, False)):
            inside[points.query(np.array(parts, object), "intersects")[1]] = verdict
        return inside


def polygons_of(geometry: shapely.Geometry) -> shapely.Geometry:
    """The valid area of a geometry, without the lines and points that repairs leave behind."""
    return shapely.make_valid(geometry, method="structure", keep_collapsed=False)


def read_region(path: Path | str, *, from_bounds_origin: bool = True) -> Region:
    """Read the annotations of a QuPath export. Those classed Ignore* or Exclude are excluded."""
    path = Path(path)
    if not path.is_file():
        raise TiraError(f"{path} does not exist or is not a file.")
    try:
        features = list(_features(json.loads(_content(path))))
        areas = [(_area(one), _is_annotation(one), _excludes(one)) for one in features]
    except (
        *(ValueError, TypeError, LookupError, AttributeError, RuntimeError, EOFError),
        *(zlib.error, zipfile.BadZipFile, OSError, shapely.errors.ShapelyError),
    ) as error:
        raise TiraError(
            f"{path.name} is not GeoJSON that can be read ({error}). In QuPath, use "
            "File > Export objects as GeoJSON."
        ) from error
    areas = [found for found in areas if shapely.area(found[0]) > 0]
    # Cells and tiles lie inside annotations, and mark a region only where they stand alone.
    areas = [found for found in areas if found[1]] or areas
    if not areas:
        raise TiraError(f"{path.name} holds no areas, only points or lines. Draw a closed shape.")
    return Region(
        include=tuple(area for area, _, is_out in areas if not is_out),
        exclude=tuple(area for area, _, is_out in areas if is_out),
        from_bounds_origin=from_bounds_origin,
    )


def _content(path: Path) -> bytes:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
            if len(names) != 1:
                raise ValueError("the zip should hold exactly one file")
            with archive.open(names[0]) as member:
                content = member.read(MAX_GEOJSON_BYTES + 1)
    else:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_GEOJSON_BYTES + 1)
    if len(content) > MAX_GEOJSON_BYTES:
        raise TiraError(
            f"{path.name} is over {MAX_GEOJSON_BYTES >> 20} MB. Export the annotations alone, "
            "without detections."
        )
    return content


def _features(node: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Every feature in a collection, an array, one feature with children or a bare geometry."""
    _require_shallow(depth)
    if isinstance(node, list):
        children = node
    elif node["type"] == "FeatureCollection":
        children = node["features"]
    elif node["type"] == "Feature":
        properties = node.get("properties") or {}
        if node.get("geometry") and properties.get("objectType") != "root":
            yield {"geometry": node["geometry"], "properties": properties}
        children = properties.get("childObjects") or properties.get("children") or []
    else:
        yield {"geometry": node, "properties": {}}
        children = []
    for child in children:
        yield from _features(child, depth + 1)


def _require_shallow(depth: int, geometry: Any = None) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"objects are nested more than {MAX_NESTING} deep")
    for part in geometry.get("geometries", ()) if geometry else ():
        _require_shallow(depth + 1, part)


def _area(feature: dict[str, Any]) -> shapely.Geometry:
    _require_shallow(0, feature["geometry"])
    with np.errstate(invalid="ignore"):
        geometry = shape(feature["geometry"])
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError("a coordinate is not a number")
    return polygons_of(geometry)


def _is_annotation(feature: dict[str, Any]) -> bool:
    properties = feature["properties"]
    kind = properties.get("objectType") or properties.get("object_type")
    return kind not in ("detection", "tile", "cell")


def _excludes(feature: dict[str, Any]) -> bool:
    properties = feature["properties"]
    given = properties.get("classification") or {}
    names = given.split(":") if isinstance(given, str) else [*given.get("names", ())]
    if isinstance(given, dict):
        names += str(given.get("name", "")).split(":")
    names.append(str(properties.get("name") or ""))
    return any(name.strip().casefold() in _EXCLUDING_NAMES for name in names)

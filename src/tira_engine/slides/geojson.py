"""Reading the shapes of a GeoJSON file, in any of the forms that QuPath exports."""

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

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.slides.polygons import valid_areas

MAX_GEOJSON_BYTES = 256 * 2**20
MAX_NESTING = 32


@dataclass(frozen=True)
class Area:
    """One object. `classes` is its class, split at colons and in lower case; empty for none.

    `measurements` holds its numbers by name, as QuPath wrote them.
    """

    shape: shapely.Geometry
    name: str
    classes: tuple[str, ...]
    is_annotation: bool
    is_locked: bool
    measurements: dict[str, Any]


def read_areas(path: Path) -> list[Area]:
    """The objects that enclose an area. There is at least one."""
    if not path.is_file():
        text = f"{path} does not exist or is not a file."
        raise TiraError(Note("bad_outline", text, name=path.name))
    try:
        features = list(_features(json.loads(_content(path))))
        shapes = valid_areas([_shape(feature["geometry"]) for feature in features], path.name)
        areas = [
            _described(area, feature["properties"])
            for area, feature in zip(shapes, features, strict=True)
        ]
    except (
        *(ValueError, TypeError, LookupError, AttributeError, RuntimeError, EOFError),
        *(zlib.error, zipfile.BadZipFile, OSError, shapely.errors.ShapelyError),
    ) as error:
        text = (
            f"{path.name} is not GeoJSON that can be read ({error}). In QuPath, use "
            "File > Export objects as GeoJSON."
        )
        raise TiraError(Note("bad_outline", text, name=path.name)) from error
    areas = [area for area in areas if shapely.area(area.shape) > 0]
    if not areas:
        text = f"{path.name} holds no areas, only points or lines. Draw a closed shape."
        raise TiraError(Note("bad_outline", text, name=path.name))
    return areas


def _described(area: shapely.Geometry, properties: dict[str, Any]) -> Area:
    given = properties.get("classification") or {}
    names = given.split(":") if isinstance(given, str) else [*given.get("names", ())]
    if isinstance(given, dict):
        names += str(given.get("name") or "").split(":")
    kind = properties.get("objectType") or properties.get("object_type")
    measured = properties.get("measurements")
    return Area(
        shape=area,
        name=str(properties.get("name") or ""),
        classes=tuple(name.strip().casefold() for name in names if name.strip()),
        is_annotation=kind not in ("detection", "tile", "cell", "tmaCore"),
        is_locked=bool(properties.get("isLocked")),
        measurements=measured if isinstance(measured, dict) else {},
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
        text = (
            f"{path.name} is over {MAX_GEOJSON_BYTES >> 20} MB. Export the annotations alone, "
            "without detections."
        )
        raise TiraError(Note("over_limit", text, name=path.name, limit=MAX_GEOJSON_BYTES))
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


def _shape(geometry: dict[str, Any]) -> shapely.Geometry:
    _require_shallow(0, geometry)
    with np.errstate(invalid="ignore"):
        parsed = shape(geometry)
    if not np.isfinite(shapely.get_coordinates(parsed)).all():
        raise ValueError("a coordinate is not a number")
    return parsed

"""A result as GeoJSON that QuPath imports: its tiles, merged annotations, and the user's shapes.

`slides/region.py` reads such a file back, and holds the names that the two agree on.
"""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import ImageColor
from shapely.geometry import mapping

from tira_engine.core.arrays import Floats, Ints
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tissue import TissueSet
from tira_engine.prediction.display.maps import FLAW_COLORS, INTERFACE_COLOR, heatmaps, merged_tiles
from tira_engine.prediction.result import Prediction
from tira_engine.slides.opening import open_slide
from tira_engine.slides.polygons import valid_areas
from tira_engine.slides.quality import FLAW_LABELS
from tira_engine.slides.region import (
    OUR_PARTIAL_PREFIX,
    OUR_PREFIX,
    OUTLINE_NAMES,
    REGION_CLASS,
    REGION_NAMES,
    WHOLE_SLIDE,
)
from tira_engine.storage.files import write_text
from tira_engine.storage.places import without_folders

GEOJSON_FILE = "qupath.geojson"
Json = dict[str, Any]
# QuPath's own classes, in its own colors.
_REGION, _IGNORED = (REGION_CLASS, "#0000b4"), ("Ignore*", "#b4b4b4")
_TUMOR_CLASS = "Tumor"


@dataclass(frozen=True)
class _Frame:
    """Converts our pixels to QuPath's, which may start elsewhere and may not be square."""

    origin_px: tuple[int, int] = (0, 0)
    stretch: tuple[float, float] = (1.0, 1.0)

    def points(self, xy_px: Floats | Ints) -> Any:
        return xy_px * np.array(self.stretch) - self.origin_px

    def geometry(self, area: Any) -> Any:
        return mapping(shapely.transform(area, self.points))


def is_cropped_view(path: Path, width_px: int, height_px: int) -> bool:
    """Whether QuPath has cropped a slide to its scanned area, judged by the size that it shows."""
    with open_slide(path) as slide:
        size = slide.file_size
        if (size.width_px, size.height_px) == (width_px, height_px):
            return False
        if slide.bounds and (slide.bounds.width, slide.bounds.height) == (width_px, height_px):
            return True
        text = (
            f"QuPath shows {path.name} as {width_px} x {height_px} px, but it is "
            f"{size.width_px} x {size.height_px}, so objects would be misplaced. Open "
            "it in QuPath through OpenSlide, without rotation."
        )
        raise TiraError(Note("qupath_size_differs", text, width_px=width_px, height_px=height_px))


def write_geojson(
    prediction: Prediction, path: Path | str, *, from_bounds_origin: bool = True
) -> None:
    """Write a result as GeoJSON for QuPath.

    Args:
        prediction: The result. Without pixel positions, the file has no objects.
        path: The file to write. One that is there is replaced.
        from_bounds_origin: Measure from the corner of the scanned area, as QuPath does unless its
            cropping is turned off.
    """
    tiling, frame = prediction.tiling, _Frame()
    if slide := tiling.slide:
        frame = _Frame(
            slide.bounds_origin_px if from_bounds_origin else (0, 0), slide.reading.stretch
        )
    features = []
    if tiling.xy_px is not None and tiling.count and tiling.tile_px:
        features = [
            _summary(prediction, tiling.xy_px, frame),
            *_findings(prediction, tiling.xy_px, frame),
            *_persons_shapes(prediction, frame),
            *_tiles(prediction, tiling.xy_px, frame),
        ]
    about = {
        "origin_px": frame.origin_px,
        "partial": prediction.is_partial,
        "status": prediction.status,
    }
    collection = {"type": "FeatureCollection", "tira": about, "features": features}
    write_text(Path(path), json.dumps(collection, allow_nan=False, separators=(",", ":")))


def _feature(kind: str, geometry: Any, properties: Json) -> Json:
    return {
        "type": "Feature",
        "geometry": geometry,
        "properties": {"objectType": kind, **properties},
    }


def _kinds(tissues: TissueSet) -> dict[str, tuple[str, str]]:
    """The name and color of each tissue's class in QuPath, by its code.

    Tumor has QuPath's own name whatever the model calls it, since outlines are read back by that.
    """
    return {t.code: (_TUMOR_CLASS if t.code == "TUM" else t.label, t.color) for t in tissues}


def _classification(name: str, color: str) -> Json:
    # QuPath throws on a class that has a name and no color.
    return {"classification": {"name": name, "color": ImageColor.getrgb(color)}}


def _measurements(values: Mapping[str, float]) -> Json:
    return {"measurements": {name: value for name, value in values.items() if math.isfinite(value)}}


def _tiles(prediction: Prediction, xy_px: Ints, frame: _Frame) -> Iterator[Json]:
    maps, side = prediction.maps, prediction.tiling.tile_px
    columns: Json = {}
    if maps.attention is not None:
        columns["attention"] = maps.attention
    for key, heatmap in heatmaps(prediction).items():
        columns["log10_attention" if key == "attention" else f"{key}_evidence"] = heatmap.values
    if maps.pooled is not None:
        columns["pooled"] = maps.pooled
    if maps.interface is not None:
        columns["interface"] = maps.interface
    classes: list[Json] = [{}] * len(xy_px)
    if maps.probabilities is not None:
        columns |= {
            f"p_{t.code}": maps.probabilities[:, i].astype(float).round(4)
            for i, t in enumerate(prediction.tissues)
        }
        known = [_classification(*kind) for kind in _kinds(prediction.tissues).values()]
        classes = [known[index] for index in maps.probabilities.argmax(axis=1)]
    if not columns:
        return
    columns["partial"] = np.full(len(xy_px), prediction.is_partial)
    rows = np.column_stack(list(columns.values())).astype(float).tolist()
    boxes = np.hstack([frame.points(xy_px), frame.points(xy_px + side)]).tolist()
    for (left, top, right, bottom), row, classification in zip(boxes, rows, classes, strict=True):
        ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
        values = _measurements(dict(zip(columns, row, strict=True)))
        yield _feature("tile", {"type": "Polygon", "coordinates": [ring]}, classification | values)


def _annotation(geometry: Any, name: str, kind: tuple[str, str]) -> Json:
    """`kind` is the name and the color of its class."""
    properties = {"name": name, "isLocked": True} | _classification(*kind)
    return _feature("annotation", geometry, properties)


def _prefix(prediction: Prediction) -> str:
    return OUR_PARTIAL_PREFIX if prediction.is_partial else OUR_PREFIX


def _persons_shapes(prediction: Prediction, frame: _Frame) -> Iterator[Json]:
    """The user's own region and outline, unchanged, so that reading them back gives the same."""
    for region, (included, excluded), kind in (
        (prediction.tiling.region, REGION_NAMES, _REGION),
        (prediction.outline, OUTLINE_NAMES, _kinds(prediction.tissues)["TUM"]),
    ):
        if region is not None:
            for area in valid_areas(region.include, included):
                yield _annotation(frame.geometry(area), included, kind)
            for area in valid_areas(region.exclude, excluded):
                yield _annotation(frame.geometry(area), excluded, _IGNORED)


def _findings(prediction: Prediction, xy_px: Ints, frame: _Frame) -> Iterator[Json]:
    """One annotation for each tissue class, for the interface and for each kind of flaw."""
    maps, tiling = prediction.maps, prediction.tiling
    groups = []
    if maps.probabilities is not None:
        labels = maps.probabilities.argmax(axis=1)
        kinds = _kinds(prediction.tissues).values()
        groups += [(name, name, color, xy_px[labels == i]) for i, (name, color) in enumerate(kinds)]
    if maps.interface is not None:
        name = "Tumor-lymphocyte interface"
        groups.append((name, name, INTERFACE_COLOR, xy_px[maps.interface]))
    for flaw, label in FLAW_LABELS.items():
        corners = tiling.flawed[tiling.flawed[:, 2] == flaw, :2]
        groups.append((label, _IGNORED[0], FLAW_COLORS[flaw], corners))
    groups = [(_prefix(prediction) + name, kind, color, at) for name, kind, color, at in groups]
    for name, class_name, color, corners in groups:
        if len(corners):
            merged = merged_tiles(corners, tiling.tile_px)
            yield _annotation(frame.geometry(merged), name, (class_name, color))


def _summary(prediction: Prediction, xy_px: Ints, frame: _Frame) -> Json:
    """A box around all the tiles, which holds the scores and the descriptors."""
    tiling = prediction.tiling
    box = shapely.box(*xy_px.min(0), *xy_px.max(0) + tiling.tile_px)
    scores = {task: score.probability for task, score in prediction.scores.items()}
    said = ", ".join(f"{s.label} {s.probability:.2f}" for s in prediction.scores.values())
    counts = {"tiles": tiling.count, "tiles_total": tiling.total, WHOLE_SLIDE: 1 - tiling.is_region}
    model = f"{prediction.model.name} {prediction.model.id}"
    notes = " ".join(without_folders(note, prediction.source) for note in prediction.notes)
    properties = {
        "name": _prefix(prediction) + (said or "not assessable"),
        "isLocked": True,
        "metadata": {"model": model, "notes": notes},
    }
    # The scores come first, and also win if a task has the name of a descriptor.
    values = _measurements({**scores, **counts, **prediction.descriptors} | scores)
    return _feature("annotation", frame.geometry(box), properties | values)

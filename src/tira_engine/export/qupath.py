"""A result as GeoJSON that QuPath imports: one object a tile, and merged annotations."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from PIL import ImageColor
from shapely.geometry import mapping

from tira_engine.arrays import Ints
from tira_engine.errors import TiraError
from tira_engine.export.maps import FLAW_COLORS, INTERFACE_COLOR, heatmaps
from tira_engine.files import write_text
from tira_engine.prediction.result import Prediction
from tira_engine.slides.opening import open_slide
from tira_engine.slides.quality import FLAW_LABELS
from tira_engine.tissue import TISSUES, TUM

GEOJSON_FILE = "qupath.geojson"
Json = dict[str, Any]


def is_cropped_view(path: Path, width_px: int, height_px: int) -> bool:
    """Whether QuPath, which shows a slide at this size, measures from its scanned area."""
    with open_slide(path) as slide:
        if (slide.size.width_px, slide.size.height_px) == (width_px, height_px):
            return False
        if slide.bounds and (slide.bounds.width, slide.bounds.height) == (width_px, height_px):
            return True
        raise TiraError(
            f"QuPath shows {path.name} as {width_px} x {height_px} px, but it is "
            f"{slide.size.width_px} x {slide.size.height_px}, so objects would be misplaced. Open "
            "it in QuPath through OpenSlide, without rotation."
        )


def write_geojson(prediction: Prediction, path: Path, *, from_bounds_origin: bool = True) -> None:
    """QuPath measures from the corner of the scanned area, unless its cropping is turned off."""
    tiling = prediction.tiling
    origin = tiling.slide.bounds_origin_px if tiling.slide and from_bounds_origin else (0, 0)
    features = []
    if tiling.xy_px is not None and tiling.count and tiling.tile_px:
        xy_px = tiling.xy_px - origin
        features = [*_annotations(prediction, xy_px, origin), *_tiles(prediction, xy_px)]
    about = {"origin_px": origin, "partial": prediction.is_partial, "status": prediction.status}
    collection = {"type": "FeatureCollection", "tira": about, "features": features}
    write_text(path, json.dumps(collection, allow_nan=False, separators=(",", ":")))


def _feature(kind: str, geometry: Any, properties: Json) -> Json:
    return {
        "type": "Feature",
        "geometry": geometry,
        "properties": {"objectType": kind, **properties},
    }


def _classification(name: str, color: str) -> Json:
    # QuPath throws on a class that has a name and no color.
    return {"classification": {"name": name, "color": ImageColor.getrgb(color)}}


def _measurements(values: Mapping[str, float]) -> Json:
    return {"measurements": {name: value for name, value in values.items() if math.isfinite(value)}}


def _tiles(prediction: Prediction, xy_px: Ints) -> Iterator[Json]:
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
            for i, t in enumerate(TISSUES)
        }
        known = [_classification(tissue.label, tissue.color) for tissue in TISSUES]
        classes = [known[index] for index in maps.probabilities.argmax(axis=1)]
    if not columns:
        return
    columns["partial"] = np.full(len(xy_px), prediction.is_partial)
    rows = np.column_stack(list(columns.values())).astype(float).tolist()
    for (x, y), row, classification in zip(xy_px.tolist(), rows, classes, strict=True):
        ring = [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]
        values = _measurements(dict(zip(columns, row, strict=True)))
        yield _feature("tile", {"type": "Polygon", "coordinates": [ring]}, classification | values)


def _annotations(prediction: Prediction, xy_px: Ints, origin: tuple[int, int]) -> Iterator[Json]:
    maps, tiling = prediction.maps, prediction.tiling
    prefix = "TIRA (partial)" if prediction.is_partial else "TIRA"
    yield _summary(prediction, prefix, shapely.box(*xy_px.min(0), *xy_px.max(0) + tiling.tile_px))
    groups = []
    if maps.probabilities is not None:
        labels = maps.probabilities.argmax(axis=1)
        groups += [(t.label, t.label, t.color, xy_px[labels == i]) for i, t in enumerate(TISSUES)]
    if maps.interface is not None:
        name = "Tumor-lymphocyte interface"
        groups.append((name, name, INTERFACE_COLOR, xy_px[maps.interface]))
    for flaw, label in FLAW_LABELS.items():
        corners = tiling.flawed[tiling.flawed[:, 2] == flaw, :2] - origin
        groups.append((label, "Ignore*", FLAW_COLORS[flaw], corners))
    groups = [(f"{prefix}: {name}", kind, color, at) for name, kind, color, at in groups]
    if prediction.is_outlined and maps.tumor is not None:
        # Not under our prefix: it is a person's, and so counts when it is read back.
        groups.append(("Outlined tumor", TISSUES[TUM].label, TISSUES[TUM].color, xy_px[maps.tumor]))
    for name, class_name, color, corners in groups:
        if len(corners):
            merged = shapely.union_all(shapely.box(*corners.T, *(corners + tiling.tile_px).T))
            named = {"name": name, "isLocked": True}
            yield _feature(
                "annotation", mapping(merged), named | _classification(class_name, color)
            )


def _summary(prediction: Prediction, prefix: str, outline: shapely.Polygon) -> Json:
    scores = {task: score.probability for task, score in prediction.scores.items()}
    said = ", ".join(f"{task.upper()} {value:.2f}" for task, value in scores.items())
    counts = {"tiles": prediction.tiling.count, "tiles_total": prediction.tiling.total}
    model = f"{prediction.model.name} {prediction.model.id}"
    properties = {
        "name": f"{prefix}: {said or 'not assessable'}",
        "isLocked": True,
        "metadata": {"model": model, "notes": " ".join(prediction.notes)},
    }
    values = _measurements({**scores, **counts, **prediction.descriptors})
    return _feature("annotation", mapping(outline), properties | values)

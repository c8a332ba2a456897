"""QuPath's GeoJSON in both directions, and the report."""

import base64
import gzip
import io
import json
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import shapely
from helpers import one_hot, write_svs, write_tiff
from PIL import Image
from shapely.geometry import mapping, shape

from tira_engine import EmbedOptions, Region, TiraError, predict, read_region, read_tumor, score_bag
from tira_engine.bags.subset import restrict
from tira_engine.export.qupath import is_cropped_view, write_geojson
from tira_engine.export.report import write_report
from tira_engine.prediction.result_file import read_result, write_result
from tira_engine.slides.slide import Box
from tira_engine.slides.tiff import TiffSlide

SQUARE = mapping(shapely.box(0, 0, 100, 100))
HOLE = mapping(shapely.box(40, 40, 60, 60))
POINTS = np.array([[10.0, 10.0], [50.0, 50.0], [150.0, 50.0]])


def feature(geometry, **properties):
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def as_qupath_would(path):
    """The features, once they have passed each rule on which QuPath's import would throw."""
    features = json.loads(path.read_text(), parse_constant=pytest.fail)["features"]
    for item in features:
        properties = item["properties"]
        assert item["geometry"]["type"] in ("Polygon", "MultiPolygon")
        assert shape(item["geometry"]).is_valid
        assert properties["objectType"] in ("tile", "annotation")
        assert None not in properties.values()
        assert all(isinstance(v, int | float) for v in properties.get("measurements", {}).values())
        if "classification" in properties:
            assert len(properties["classification"]["color"]) == 3
            assert ":" not in properties["classification"]["name"]
    return features


def annotation(features, name):
    (found,) = [item for item in features if item["properties"].get("name") == name]
    return found


def test_the_export_has_every_tile_and_merged_annotations(slide, model, tmp_path):
    result = predict(slide, model)
    write_geojson(result, tmp_path / "a.geojson")
    features = as_qupath_would(tmp_path / "a.geojson")
    tiles = [item for item in features if item["properties"]["objectType"] == "tile"]
    row = result.maps.attention.argmax()
    assert len(tiles) == result.tiling.count
    assert shape(tiles[row]["geometry"]).bounds[:2] == tuple(result.tiling.xy_px[row])
    assert tiles[row]["properties"]["classification"]["name"] == "Tumor"
    measured = tiles[row]["properties"]["measurements"]
    assert (measured["attention"], measured["msi_evidence"]) == (
        result.maps.attention[row],
        result.maps.evidence[row, 0],
    )
    for name, flags in (
        ("Tumor", result.maps.pooled),
        ("Tumor-lymphocyte interface", result.maps.interface),
    ):
        assert shape(annotation(features, f"TIRA: {name}")["geometry"]).area == flags.sum() * 224**2


def test_a_checkerboard_is_valid_and_a_sample_is_marked(slide, model, tmp_path):
    result = predict(slide, model, EmbedOptions(max_tiles=150))
    is_black = (result.tiling.xy_px // 224).sum(axis=1) % 2
    maps = replace(result.maps, probabilities=one_hot(["TUM", "STR"])[is_black])
    write_geojson(replace(result, maps=maps), tmp_path / "a.geojson")
    for item in as_qupath_would(tmp_path / "a.geojson"):
        properties = item["properties"]
        assert "(partial)" in properties.get("name", "") or properties["measurements"]["partial"]


def test_the_bounds_offset_is_handled_both_ways(slide, model, tmp_path, monkeypatch):
    monkeypatch.setattr(TiffSlide, "bounds", Box(448, 1120, 3000, 2000))
    assert is_cropped_view(slide, 3000, 2000)
    assert not is_cropped_view(slide, 4300, 3500)
    with pytest.raises(TiraError, match="QuPath shows"):
        is_cropped_view(slide, 3500, 4300)
    result = predict(slide, model)
    tumor_xy = result.tiling.xy_px[result.maps.pooled]
    for crops, shift in ((True, (448, 1120)), (False, (0, 0))):
        write_geojson(result, tmp_path / "a.geojson", from_bounds_origin=crops)
        tumor = annotation(as_qupath_would(tmp_path / "a.geojson"), "TIRA: Tumor")
        assert shape(tumor["geometry"]).bounds[:2] == tuple(tumor_xy.min(axis=0) - shift)
        (tmp_path / "b.geojson").write_text(json.dumps(tumor))
        region = read_region(tmp_path / "b.geojson", from_bounds_origin=crops)
        assert np.array_equal(
            predict(slide, model, EmbedOptions(region=region)).tiling.xy_px, tumor_xy
        )


CIRCLE = shapely.Point(1900.3, 1700.7).buffer(1250)
# The edge of this cut runs through the middles of tiles, where a difference would keep them.
CUT = shapely.box(1456, 1456, 1904, 1904)


def scored(bag, model, region=None, tumor=None, max_tiles=None):
    options = EmbedOptions(region=region, max_tiles=max_tiles)
    return score_bag(restrict(bag, options), model, tumor=tumor)


def assert_same(result, expected):
    assert np.array_equal(result.tiling.xy_px, expected.tiling.xy_px)
    assert np.array_equal(result.maps.pooled, expected.maps.pooled)
    assert (result.scores, result.notes) == (expected.scores, expected.notes)


@pytest.mark.parametrize("max_tiles", [None, 60])
@pytest.mark.parametrize("tumor", [None, Region((CIRCLE.buffer(-400),), (CUT,))])
@pytest.mark.parametrize("region", [None, Region((CIRCLE,), (CUT,)), Region(exclude=(CUT,))])
def test_our_own_export_read_back_changes_nothing(
    region, tumor, max_tiles, slide_bag, model, tmp_path
):
    source = replace(slide_bag.tiling.slide, bounds_origin_px=(448, 1120))
    bag = replace(slide_bag, tiling=replace(slide_bag.tiling, slide=source))
    first = scored(bag, model, region, tumor, max_tiles)
    write_result(first, tmp_path / "result.h5")
    write_geojson(read_result(tmp_path / "result.h5"), path := tmp_path / "a.geojson")
    as_qupath_would(path)
    again = scored(bag, model, read_region(path), tumor and read_tumor(path), max_tiles)
    assert_same(again, first)


def test_a_persons_shapes_are_exported_and_more_can_be_added(slide_bag, model, tmp_path):
    path = tmp_path / "a.geojson"
    write_geojson(scored(slide_bag, model, Region((CIRCLE,)), Region((CUT,))), path)
    features = as_qupath_would(path)
    assert shape(annotation(features, "Included region")["geometry"]).equals(CIRCLE)
    assert shape(annotation(features, "Outlined tumor")["geometry"]).equals(CUT)
    write_geojson(scored(slide_bag, model), path)
    path.write_text(json.dumps([*as_qupath_would(path), feature(mapping(CUT))]))
    assert read_region(path).include == read_tumor(path).include == (CUT,)


def test_geojson_counts_the_files_own_pixels_where_they_are_not_square(scene, model, tmp_path):
    wide = np.repeat(scene[672:2464, 896:2688], 2, axis=1)
    slide = write_tiff(tmp_path / "a.tif", wide, None, resolution=(4e4, 2e4), resolutionunit=3)
    assert not is_cropped_view(slide, 3584, 1792)
    drawn, path = shapely.box(896, 448, 2688, 1344), tmp_path / "a.geojson"
    path.write_text(json.dumps(mapping(drawn)))
    result = predict(slide, model, EmbedOptions(region=read_region(path)))
    write_geojson(result, path)
    features = as_qupath_would(path)
    tiles = [shape(f["geometry"]) for f in features if f["properties"]["objectType"] == "tile"]
    assert (len(tiles), shapely.union_all(tiles).equals(drawn)) == (16, True)
    assert read_region(path).include == (drawn,)


def test_an_export_without_its_region_stands_for_its_tiles(slide_bag, model, tmp_path):
    def exported(result):
        forgetful = replace(result, tiling=replace(result.tiling, region=None))
        write_geojson(forgetful, path := tmp_path / "a.geojson")
        return path

    first = scored(slide_bag, model, Region((CIRCLE,)), Region((CUT,)))
    path = exported(first)
    assert_same(scored(slide_bag, model, read_region(path), read_tumor(path)), first)
    path.write_text(json.dumps(as_qupath_would(path)[0]))
    with pytest.raises(TiraError, match="not the region that it was scored in"):
        read_region(path)
    with pytest.raises(TiraError, match="not the region that it was scored in"):
        read_region(exported(scored(slide_bag, model, Region((CIRCLE,)), max_tiles=60)))


def test_an_unsteady_outline_is_repaired_and_a_tangle_is_refused(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.geojson"
    angles = np.linspace(0, 2 * np.pi, 5000)
    ring = 500 * np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(size=(5000, 2))
    path.write_text(json.dumps(mapping(shapely.Polygon(ring))))
    assert read_region(path).include[0].area == pytest.approx(np.pi * 500**2, rel=0.01)
    for tangles in (rng.random((1, 5000, 2)), rng.random((25, 200, 2))):
        path.write_text(json.dumps([mapping(shapely.Polygon(4000 * xy)) for xy in tangles]))
        with pytest.raises(TiraError, match=r"a\.geojson cross themselves over 20,000 times"):
            read_region(path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (SQUARE, [1, 1, 0]),
        (feature(SQUARE), [1, 1, 0]),
        ([feature(SQUARE), feature({"type": "Point", "coordinates": [150, 50]})], [1, 1, 0]),
        (
            {"type": "FeatureCollection", "features": [{**feature(SQUARE), "properties": None}]},
            [1, 1, 0],
        ),
        (mapping(shape(SQUARE) - shape(HOLE)), [1, 0, 0]),
        (
            [feature(SQUARE), feature(HOLE, classification={"name": "Ignore*", "colorRGB": 1})],
            [1, 0, 0],
        ),
        ([feature(HOLE, classification={"names": ["Tumor", "Exclude"]})], [1, 0, 1]),
        ([feature(HOLE, classification="Ignore*")], [1, 0, 1]),
        ([feature(HOLE, classification="Artefact*")], [1, 0, 1]),
        ([feature(HOLE, classification={"names": ["Tumor", "Fold*"]})], [1, 0, 1]),
        ([feature(HOLE, classification="Necrosis*: old"), feature(SQUARE)], [1, 0, 0]),
        ([feature(SQUARE, classification="Region*", name="see here*")], [1, 1, 0]),
        ([feature(SQUARE, objectType="tmaCore", childObjects=[feature(HOLE)])], [0, 1, 0]),
        (feature(SQUARE, objectType="root", childObjects=[feature(HOLE)]), [0, 1, 0]),
        ([feature(HOLE, measurements={"a": "NaN"}), feature(SQUARE, objectType="cell")], [0, 1, 0]),
        (
            {"type": "Polygon", "coordinates": [[[0, 5], [200, 60], [200, 0], [0, 20], [0, 5]]]},
            [1, 0, 0],
        ),
        ({"type": "GeometryCollection", "geometries": [HOLE]}, [0, 1, 0]),
    ],
)
def test_every_form_that_qupath_exports_is_read(tmp_path, content, expected):
    text = json.dumps(content).encode()
    (tmp_path / "a.json").write_bytes(b"\xef\xbb\xbf" + text)
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(text))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", text)
    for path in tmp_path.iterdir():
        assert read_region(path).holds(POINTS).tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "3",
        "[" * 100_000,
        '{"type": "Point", "coordinates": [1, 2]}',
        '{"type": "Polygon", "coordinates": [[[0, 0], [NaN, 1], [1, 1], [0, 0]]]}',
    ],
    ids=["empty", "no features", "a number", "deep", "a point", "nan"],
)
def test_what_is_no_region_is_refused(tmp_path, text):
    (tmp_path / "a.geojson").write_text(text)
    with pytest.raises(TiraError, match=r"a\.geojson"):
        read_region(tmp_path / "a.geojson")


def test_the_report_is_whole_in_itself_and_shows_no_label(scene, model, tmp_path):
    result = predict(write_svs(tmp_path / "a.svs", scene), model, EmbedOptions(max_tiles=150))
    write_report(replace(result, name="<script>alert(1)</script>"), tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    for said in (
        f"MSI {result.scores['msi'].probability:.2f}",
        "Partial result",
        "not for diagnosis",
    ):
        assert said in page
    assert "<script>" not in page
    assert str(tmp_path) not in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 4 + 12
    for source in sources:
        rgb = np.asarray(
            Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/jpeg;base64,"))))
        )
        assert not ((rgb[..., 1] > 230) & (rgb[..., 0] < 40) & (rgb[..., 2] < 40)).any()


def test_the_report_never_shows_another_slide_of_the_same_name(scene, model, tmp_path):
    result = predict(write_svs(tmp_path / "a.svs", scene), model)
    write_svs(tmp_path / "a.svs", scene[::-1])
    write_report(result, tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text().count("<img") == 3

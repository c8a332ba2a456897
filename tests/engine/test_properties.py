"""Seeded property tests of the geometry and the readers."""

import csv
import json
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from helpers import write_h5, write_tiff
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tira_engine import StatedRecipe, TiraError, read_bag, read_labels, read_region
from tira_engine.core.names import safe_name, unique_name
from tira_engine.slides.grid import Grid
from tira_engine.slides.opening import open_slide
from tira_engine.slides.order import balanced_order, sweeping_order
from tira_engine.slides.slide import Box, Size
from tira_engine.tables.table import read_table, write_table
from tira_engine.viewing.raster import Raster

seeded = settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
sides = st.integers(1, 90)
places = st.lists(st.tuples(sides, sides), min_size=1, max_size=40, unique=True).map(np.array)


@seeded
@given(st.floats(0.1, 1.2), st.floats(50, 300), places)
def test_cells_pixels_and_microns_agree(mpp, tile_um, cells):
    grid = Grid.over(Size(50_001, 40_003), mpp, tile_um)
    assert abs(grid.tile_um - tile_um) <= mpp / 2 + 1e-9
    for points in (grid.corners_px(cells), grid.corners_px(cells) + grid.tile_px - 1):
        assert np.array_equal(grid.cells_at(points), cells)
    last = grid.box(*(side - 1 for side in grid.shape))
    assert 0 <= 50_001 - last.x - last.width < grid.tile_px


@seeded
@given(places, st.integers(0, 99), st.booleans())
def test_every_order_visits_each_tile_once(cells, seed, by_row):
    for order in (balanced_order(cells, seed), sweeping_order(cells, by_row=by_row)):
        assert sorted(order) == list(range(len(cells)))


@seeded
@given(places, st.integers(20, 500), st.integers(0, 9))
def test_tiles_on_no_lattice_are_drawn_where_they_lie(cells, tile_px, seed):
    jitter = np.random.default_rng(seed).integers(0, tile_px // 4, cells.shape)
    xy_px = cells * (tile_px + tile_px // 4) + jitter
    raster = Raster.of(xy_px, tile_px)
    x, y = ((xy_px + tile_px // 2 - raster.origin_px) // raster.step_px).T
    assert raster.rows[y, x].tolist() == list(range(len(cells)))


@seeded
@given(
    sides,
    sides,
    st.sampled_from([{"tile": (16, 32)}, {"tile": None, "rowsperstrip": 7}]),
    st.data(),
)
def test_any_box_of_a_tiff_is_read_exactly(tmp_path, height, width, layout, data):
    rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    (top, bottom), (left, right) = (
        sorted(data.draw(st.sets(st.integers(0, side), min_size=2, max_size=2)))
        for side in (height, width)
    )
    with open_slide(write_tiff(tmp_path / "a.tif", rgb, **layout)) as slide:
        box = Box(left, top, right - left, bottom - top)
        assert np.array_equal(slide.read(0, box), rgb[top:bottom, left:right])


names = st.text(st.characters(exclude_categories=("Cs", "Cc")), min_size=1, max_size=8)


@seeded
@given(
    st.lists(names.map(str.strip).filter(lambda name: name[:1] not in "'"), min_size=1, max_size=5)
)
def test_any_names_come_back_from_a_table_as_they_were(tmp_path, given_names):
    write_table(pd.DataFrame({"slide": given_names, "msi": 0.5}), path := tmp_path / "a.csv")
    assert read_table(path, ["slide", "msi"]).cells["slide"].tolist() == given_names
    with path.open(encoding="utf-8", newline="") as file:
        assert not any(row[0].startswith(tuple("=+-@")) for row in csv.reader(file))


@seeded
@given(st.lists(st.text("aA./\\: ", max_size=3), max_size=12))
def test_any_names_become_distinct_folders_of_the_output(tmp_path, given_names):
    taken = set()
    folders = [tmp_path / safe_name(unique_name(name, taken)) for name in given_names]
    assert len({str(folder).casefold() for folder in folders}) == len(folders)
    assert all(folder.resolve().parent == tmp_path.resolve() for folder in folders)


@seeded
@given(
    st.lists(st.booleans(), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.text("x \n", max_size=9),
)
def test_a_title_and_a_delimiter_change_no_label(tmp_path, labels, delimiter, title):
    rows = [
        ("Patient ", "MSI"),
        *((f"00{n}", ("MSS", " msi-h")[high]) for n, high in enumerate(labels)),
    ]
    (path := tmp_path / "a.csv").write_text("\n".join([title, *map(delimiter.join, rows)]))
    assert {p.id: p.label("msi") for p in read_labels(path).patients.values()} == {
        f"00{number}": is_high for number, is_high in enumerate(labels)
    }


words = st.sampled_from(
    [
        "type",
        "Feature",
        "Polygon",
        "geometry",
        "coordinates",
        "properties",
        "features",
        "FeatureCollection",
        "classification",
        "name",
    ]
)
documents = st.recursive(
    words | st.none() | st.floats() | st.integers(0, 9),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(words, inner, max_size=4),
)
SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 0]]]}


@seeded
@given(documents, words)
def test_any_json_is_a_region_or_a_clear_error(tmp_path, document, key):
    for content in (
        document,
        {"type": "Feature", "geometry": SQUARE, "properties": {key: document}},
    ):
        (path := tmp_path / "a.geojson").write_text(json.dumps(content))
        with suppress(TiraError):
            assert read_region(path).holds(np.array([[8.0, 1.0]])).shape == (1,)


@seeded
@given(places, st.integers(1, 600))
def test_a_feature_files_rows_keep_their_places(tmp_path, cells, step_px):
    path = write_h5(tmp_path / "a.h5", features=cells.astype(float), coords=cells * step_px)
    bag = read_bag(path, StatedRecipe("any", 112))
    assert bag.features * step_px == pytest.approx(bag.tiling.xy_px)
    assert bag.tiling.xy_px[:, ::-1].tolist() == sorted(bag.tiling.xy_px[:, ::-1].tolist())

"""Separate pieces of tissue: control tissue, fragments, serial levels and microarrays."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from helpers import TILE_PX, bag_of

from tira_engine import EmbedOptions, Region, Status, read_bag, read_result, score_bag, write_bag
from tira_engine.bags.subset import restrict
from tira_engine.export.descriptor_table import describe_table
from tira_engine.prediction.result_file import write_result
from tira_engine.slides.quality import Flaw
from tira_engine.topology.descriptors import describe, describe_bag
from tira_engine.topology.names import DESCRIPTORS


def block(rows, cols, corner=(0, 0)):
    return np.argwhere(np.ones((rows, cols))) + corner


def disc(across):
    cells = block(across, across)
    return cells[np.hypot(*(cells - (across - 1) / 2).T) <= across / 2]


def in_grid(cells, rows, cols, pitch):
    return [cells + pitch * corner for corner in block(rows, cols)]


@pytest.fixture
def lay(class_features, slide_bag):
    """A bag of pieces, each given as its cells and the classes that they take in turn."""

    def bag(*pieces):
        features = [
            class_features[codes[n % len(codes)]][n % 7]
            for cells, codes in pieces
            for n in range(len(cells))
        ]
        xy_px = np.concatenate([cells for cells, _ in pieces])[:, ::-1] * TILE_PX
        return bag_of(features, slide_bag.recipe, xy_px=xy_px)

    return bag


TUMOR = (*9 * ["TUM"], "LYM", "STR")


def notes_of(result):
    return {note.code: note for note in result.notes}


@pytest.mark.parametrize("corner", [(0, 15), (60, 90)])
@pytest.mark.parametrize("control", [("LYM",), ("TUM",)])
def test_control_tissue_moves_no_descriptor(lay, model, control, corner, tmp_path):
    specimen = (block(12, 12), TUMOR)
    bag = lay(specimen, (block(5, 5, corner), control))
    alone, result = score_bag(lay(specimen), model), score_bag(bag, model)
    for name in (*DESCRIPTORS, "interface_fraction"):
        assert result.descriptors[name] == pytest.approx(alone.descriptors[name], rel=1e-5), name
    assert notes_of(result)["pieces_not_described"].values["area_mm2"] == pytest.approx(
        25 * 0.112**2
    )
    assert len(result.pieces) == 1 + ("TUM" in control)
    assert result.maps.described.tolist() == 144 * [True] + 25 * [False]
    result.to_frame().to_csv(tmp_path / "tiles.csv")
    again = describe_table(tmp_path / "tiles.csv")
    assert {name: again[name] for name in result.descriptors} == pytest.approx(
        result.descriptors, rel=1e-4, nan_ok=True
    )
    targets = describe_bag(bag, result.maps.probabilities, result.tissues).descriptors
    assert targets["peripheral_immune_ratio"] == result.descriptors["peripheral_immune_ratio"]


@pytest.mark.parametrize(
    "other",
    [(block(4, 4, (0, 14)), ("LYM",)), (block(9, 11, (30, 30)), TUMOR)],
    ids=["torn off", "with tumor"],
)
def test_fragments_of_the_specimen_are_described_together(lay, model, other):
    bag = lay((block(12, 12), TUMOR), other)
    result = score_bag(bag, model)
    whole = describe(result.maps.probabilities, bag.tiling.xy_px).descriptors
    assert whole.items() <= result.descriptors.items()


def test_a_result_keeps_each_pieces_own_score_and_says_where_they_disagree(
    lay, model, cohort_dir, tmp_path
):
    bag = lay((block(5, 5), ("TUM",)), (block(4, 5, (0, 20)), ("TUM",)))
    assert "pieces_disagree" not in notes_of(score_bag(bag, model))
    high, low = (read_bag(cohort_dir / f"{name}.h5").features for name in ("P00", "P01"))
    result = score_bag(replace(bag, features=np.concatenate([high[:25], low[:20]])), model)
    alone = score_bag(replace(lay((block(5, 5), ("TUM",))), features=high[:25]), model)
    assert result.pieces[0].scores["msi"] == pytest.approx(alone.scores["msi"].probability)
    assert [piece.center_px for piece in result.pieces] == [(560, 560), (5040, 448)]
    assert notes_of(result)["pieces_pooled"].values == {"pieces": 2}
    assert {"task": "msi", "highest": 1, "lowest": 2} in [note.values for note in result.notes]
    write_result(result, tmp_path / "result.h5")
    assert read_result(tmp_path / "result.h5", with_tiles=False).pieces == result.pieces


def test_a_line_of_ink_does_not_cut_a_piece_in_two(lay, model):
    bag = lay((block(6, 6), TUMOR), (block(6, 6, (7, 0)), TUMOR))
    inked = np.array([[TILE_PX * col, 6 * TILE_PX, Flaw.INK] for col in range(6)])
    assert len(score_bag(bag, model).pieces) == 2
    assert len(score_bag(replace(bag, tiling=replace(bag.tiling, flawed=inked)), model).pieces) == 1


def test_scattered_tiles_are_no_pieces(lay, model):
    bag = lay((5 * block(10, 10), TUMOR))
    result = score_bag(bag, model, 0)
    assert (result.status, result.pieces) == (Status.OK, ())
    assert "pieces_not_described" not in notes_of(result)


@pytest.mark.parametrize(("across", "rows", "cols"), [(5, 2, 2), (9, 3, 4), (18, 2, 3)])
def test_a_microarray_gets_no_score_until_a_core_is_chosen(
    lay, model, tmp_path, across, rows, cols
):
    bag = lay(*((cells, TUMOR) for cells in in_grid(disc(across), rows, cols, across + 2)))
    result = score_bag(bag, model)
    assert (result.reason, result.scores, result.descriptors) == ("tissue_microarray", {}, {})
    write_bag(restrict(bag, EmbedOptions(max_tiles=30)), tmp_path / "sample.h5")
    assert score_bag(read_bag(tmp_path / "sample.h5"), model).reason == "tissue_microarray"
    core, every = (Region((shapely.box(0, 0, n * TILE_PX, n * TILE_PX),)) for n in (across, 999))
    assert score_bag(bag, model, tumor=every).reason == "tissue_microarray"
    assert score_bag(bag, model, tumor=core).status == Status.OK
    assert score_bag(restrict(bag, EmbedOptions(region=core)), model, 0.1).status == Status.OK


def test_a_row_of_round_pieces_is_a_microarray_only_if_they_differ(lay, model):
    row = in_grid(disc(9), 1, 4, 13)
    assert score_bag(lay(*((cells, TUMOR) for cells in row)), model).status == Status.OK
    patients = zip(row, [("TUM",), ("STR",), ("LYM",), TUMOR], strict=True)
    assert score_bag(lay(*patients), model).reason == "tissue_microarray"


@pytest.mark.parametrize(
    "pieces",
    [
        in_grid(block(5, 5), 2, 2, 8),
        in_grid(block(4, 14), 2, 3, 20),
        [disc(9) + corner for corner in [(0, 0), (3, 12), (25, 4), (40, 45)]],
        [disc(n) + 20 * corner for n, corner in zip((5, 8, 12, 17), block(2, 2), strict=True)],
    ],
    ids=["squares", "serial levels", "scattered", "of several sizes"],
)
def test_other_layouts_are_scored(lay, model, pieces):
    result = score_bag(lay(*((cells, TUMOR) for cells in pieces)), model)
    assert (result.status, len(result.pieces)) == (Status.OK, len(pieces))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_features_that_are_not_finite_get_no_score(lay, model, value):
    bag = lay((block(8, 8), TUMOR))
    bag.features[2, 0] = value
    assert score_bag(bag, model, 0).reason == "not_finite"


def test_stray_tumor_tiles_get_no_call_with_the_check_off(lay, model):
    bag = lay((block(8, 8), ("TUM", *70 * ["STR"])))
    assert score_bag(bag, model).reason == "no_tumor"
    assert score_bag(bag, model, 0).scores["msi"].verdict == "no call (no tumor found)"

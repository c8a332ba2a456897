"""The check for tumor, a person's outline, the organ, and what a result says of them."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import shapely
from helpers import TILE_PX, bag_of, lattice, one_hot, read_csv, tira, write_tiff
from shapely.geometry import mapping

from tira_engine import (
    EmbedOptions,
    Note,
    Region,
    Status,
    TiraError,
    Watch,
    predict,
    read_result,
    read_tumor,
    score_bag,
    write_outputs,
)
from tira_engine.bags.bag import Tiling
from tira_engine.bags.subset import restrict
from tira_engine.prediction.pooling import choose_tiles

ACROSS = 120
BOX = shapely.box(2688, 448, 3584, 1120)


def section(*patches):
    """A section of 120 x 120 tiles of healthy mucosa, with patches of (class, rows, columns)."""
    codes = np.full((ACROSS, ACROSS), "NORM")
    for code, rows, cols in patches:
        codes[rows, cols] = code
    return codes


@pytest.fixture
def pool(model, slide_bag):
    """Pools a section whose features are its classes. The last says whether a tile is adenoma."""
    card = model.card.model_copy(update={"pooled_tissue": ("TUM", "MUC")})
    model.tissue.classifier.adenoma_chances = lambda features: features[:, -1]
    model = replace(model, card=card)

    def choose(codes, min_mm2=None, sample=None, positions=True):
        is_adenoma = codes.ravel() == "ADE"
        probabilities = one_hot(np.where(is_adenoma, "TUM", codes.ravel()))
        bag = bag_of(
            np.column_stack([probabilities, is_adenoma]),
            slide_bag.recipe,
            xy_px=lattice(codes.size, ACROSS),
        )
        if not positions:
            files = tuple(map(str, range(codes.size)))
            bag = replace(bag, tiling=Tiling(codes.size, codes.size, files=files))
        bag = restrict(bag, EmbedOptions(max_tiles=sample))
        return choose_tiles(bag, bag.features[:, :-1], model, min_mm2, None)

    return choose


def scattered(codes, share=0.04):
    return np.where(np.random.default_rng(0).random(codes.shape) < share, "TUM", codes)


@pytest.mark.parametrize("how", [{}, {"sample": 512}, {"positions": False}])
def test_scattered_false_tiles_do_not_add_up_to_a_tumor(pool, how):
    refusal = pool(scattered(section()), **how).refusal
    assert refusal.code == "no_tumor"
    assert refusal.values["classed_as_tumor_mm2"] > 4


def test_a_small_carcinoma_in_a_large_resection_is_found_and_pooled_without_the_strays(pool):
    codes = scattered(section(("TUM", slice(50, 59), slice(50, 59))))
    pooling = pool(codes)
    pooled = pooling.pooled.reshape(codes.shape)
    assert pooling.refusal is None
    assert pooled[50:59, 50:59].all()
    assert pooled.sum() == pooled[46:63, 46:63].sum() < 95
    assert pooling.tumor_mm2 == pytest.approx(pooled.sum() * 0.112**2)
    assert [note.code for note in pooling.notes] == ["sparse_tumor"]


def test_glands_that_lie_apart_are_a_tumor_in_stroma_but_not_in_mucosa(pool):
    glands = [("TUM", slice(start, 62, 2), slice(start, 62, 2)) for start in (50, 51)]
    assert pool(section(("STR", slice(40, 70), slice(40, 70)), *glands)).refusal is None
    assert pool(section(*glands)).refusal.code == "no_tumor"


def test_mucin_is_pooled_where_it_touches_the_tumor_and_is_no_tumor_alone(pool):
    lake, mucus = ("MUC", slice(10, 40), slice(20, 60)), ("MUC", slice(80, 100), slice(80, 100))
    codes = section(("TUM", slice(10, 20), slice(10, 20)), lake, mucus)
    assert pool(codes).pooled.sum() == 100 + 30 * 40
    assert pool(section(lake)).refusal.code == "no_tumor"


def test_a_carcinoma_is_pooled_without_its_adenoma_and_an_adenoma_alone_is_marked(pool):
    adenoma = ("ADE", slice(0, 30), slice(0, 60))
    both = pool(section(adenoma, ("TUM", slice(30, 50), slice(0, 60))))
    assert np.flatnonzero(both.pooled.reshape(ACROSS, -1).any(axis=1)).tolist() == [*range(30, 50)]
    assert [note.code for note in both.notes] == ["adenoma_left_out"]
    alone = pool(section(adenoma))
    assert (alone.pooled.sum(), [note.code for note in alone.notes]) == (1800, ["adenoma_only"])


def test_a_sample_finds_a_large_tumor(pool):
    pooling = pool(section(("TUM", slice(0, 40), slice(None))), sample=128)
    assert pooling.refusal is None
    assert pooling.tumor_mm2 == pytest.approx(40 * ACROSS * 0.112**2, rel=0.15)


def test_a_limit_of_0_turns_the_check_off(pool):
    codes = scattered(section())
    assert np.array_equal(pool(codes, 0).pooled, codes.ravel() == "TUM")
    without = pool(section(), 0)
    assert (without.refusal, without.pooled.all()) == (None, True)
    assert [note.code for note in without.notes] == ["all_tissue_pooled"]


def annotation(shape, kind=None, **properties):
    classification = {"classification": {"name": kind}} if kind else {}
    properties = {"objectType": "annotation", **classification, **properties}
    return {"type": "Feature", "geometry": mapping(shape), "properties": properties}


def write_geojson(path, *features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def test_a_slide_without_tumor_keeps_its_maps_and_an_outline_gets_it_scored(
    stroma_slide, model_dir, tmp_path
):
    call = ("predict", stroma_slide, "--model", model_dir, "--out", tmp_path)
    done = tira(*call)
    row, before = read_csv(tmp_path / "scores.csv").iloc[0], read_csv(tmp_path / "stroma/tiles.csv")
    assert (done.exit_code, row["status"], row["reason"]) == (0, "not_assessable", "no_tumor")
    assert np.isnan(row["msi"])
    assert ("outline" in row["notes"], "benign" in row["notes"]) == (True, False)
    assert ("--tumor" in done.output, "--tumor" in row["notes"]) == (True, False)
    assert read_csv(tmp_path / "descriptors.csv").loc[0, "stromal_abundance"] > 0.5

    assert not tira(*call, "--tumor", write_geojson(tmp_path / "a.json", annotation(BOX))).exit_code
    row, after = read_csv(tmp_path / "scores.csv").iloc[0], read_csv(tmp_path / "stroma/tiles.csv")
    inside = shapely.contains_xy(BOX, after["x"] + TILE_PX / 2, after["y"] + TILE_PX / 2)
    assert (row["status"], row["outlined"], inside.sum()) == ("ok", 1, 12)
    assert row["tumor_mm2"] == pytest.approx(12 * 0.112**2)
    assert np.array_equal(after["attention"] > 0, inside)
    assert after["tissue"].equals(before["tissue"])
    assert "outlined by a person" in (tmp_path / "stroma" / "report.html").read_text()


def test_no_provisional_score_is_shown_without_tumor(stroma_slide, model):
    early = []
    predict(stroma_slide, model, watch=Watch(on_provisional=early.append))
    assert {(result.reason, len(result.scores)) for result in early} == {("no_tumor", 0)}


def test_an_outline_is_the_annotations_of_class_tumor_or_of_none(tmp_path):
    boxes = [shapely.box(10 * n, 0, 10 * n + 9, 9) for n in range(6)]
    kinds = ("Tumor", None, "tumour: invasive", "Stroma", "Necrosis*")
    path = write_geojson(
        tmp_path / "a.json",
        *map(annotation, boxes, kinds),
        annotation(boxes[5], "Tumor", objectType="detection"),
        annotation(shapely.box(0, 0, 3, 3), "Ignore*"),
    )
    points = np.array([[1, 1], *([10 * n + 5, 5] for n in range(6))])
    assert read_tumor(path).holds(points).tolist() == [False, True, True, True, False, False, False]
    with pytest.raises(TiraError, match="no annotation of class Tumor"):
        read_tumor(write_geojson(tmp_path / "b.json", annotation(BOX, "Stroma")))


def test_our_own_guesses_are_no_outline_but_a_persons_outline_comes_back(slide, model, tmp_path):
    with pytest.raises(TiraError, match="those that TIRA wrote"):
        read_tumor(write_outputs(predict(slide, model), tmp_path) / "qupath.geojson")
    outlined = predict(slide, model, tumor=Region((BOX,)))
    back = read_tumor(write_outputs(outlined, tmp_path) / "qupath.geojson")
    assert predict(slide, model, tumor=back).scores == outlined.scores


def test_an_outline_that_cannot_apply_says_why(slide, stroma_slide, slide_bag, model, tmp_path):
    elsewhere = Region((shapely.box(9e4, 9e4, 1e5, 1e5),))
    assert score_bag(slide_bag, model, tumor=elsewhere).reason == "empty_outline"
    loose = replace(slide_bag, tiling=Tiling(slide_bag.tiling.count, slide_bag.tiling.count))
    with pytest.raises(TiraError, match="no positions"):
        score_bag(loose, model, tumor=Region((BOX,)))
    path = write_geojson(tmp_path / "a.json", annotation(BOX))
    assert tira("predict", slide, stroma_slide, "--tumor", path, "--out", tmp_path).exit_code == 2


def test_the_organ_changes_the_call_and_never_the_score(slide, model_dir, tmp_path):
    rows = {}
    for organ in ("", "colorectal", "Gastric", "other"):
        named = ("--organ", organ) if organ else ()
        assert not tira("predict", slide, "--model", model_dir, "--out", tmp_path, *named).exit_code
        rows[organ] = read_csv(tmp_path / "scores.csv").astype(object).fillna("").iloc[0]
    assert len({row["msi"] for row in rows.values()}) == 1
    assert rows[""]["msi_call"] == rows["colorectal"]["msi_call"] + ", if colorectal"
    assert [rows[""]["organ"], rows["Gastric"]["organ"]] == ["colorectal", "gastric"]
    assert ["assumed" in row["notes"] for row in rows.values()] == [True, False, False, False]
    for row in (rows["Gastric"], rows["other"]):
        assert (row["msi_call"], row["tmb_call"], "zero-shot" in row["notes"]) == ("", "", True)
    assert "the model&#39;s threshold" not in (tmp_path / "drawn" / "report.html").read_text()
    assert tira("predict", slide, "--out", tmp_path, "--organ", "lung").exit_code == 2


def test_a_model_that_pools_a_class_which_the_slide_lacks_gives_no_score(model, slide_bag):
    model = replace(model, card=model.card.model_copy(update={"pooled_tissue": ("ADI",)}))
    assert score_bag(slide_bag, model).reason == "nothing_to_pool"


def test_a_model_that_does_not_know_its_organs_assumes_none(model, slide_bag):
    model = replace(model, card=model.card.model_copy(update={"organs": ()}))
    assert score_bag(slide_bag, model).scores["msi"].verdict.endswith("threshold")
    assert "organ_unchecked" in [n.code for n in score_bag(slide_bag, model, organ="gastric").notes]
    with pytest.raises(TiraError, match="Choose from colorectal"):
        score_bag(slide_bag, model, organ="lung")


def test_a_note_is_a_string_that_keeps_its_code_in_files_and_between_processes(
    stroma_slide, model, tmp_path
):
    result = predict(stroma_slide, model)
    stored = read_result(write_outputs(result, tmp_path) / "result.h5")
    for copy in (stored, pickle.loads(pickle.dumps(result))):
        note = copy.notes[0]
        assert (copy.status, isinstance(note, Note)) == (Status.NOT_ASSESSABLE, True)
        assert (note, note.code, note.values) == (
            result.notes[0],
            "no_tumor",
            result.notes[0].values,
        )
    assert json.dumps(result.notes[0]).startswith('"No tumor')


def test_a_failure_has_a_reason_too(scene, model_dir, tmp_path):
    (tmp_path / "a.svs").write_text("no")
    write_tiff(tmp_path / "b.tif", scene[:500], None)
    write_tiff(tmp_path / "c.tif", np.full_like(scene[:500], 240))
    tira("predict", tmp_path, "--model", model_dir, "--out", tmp_path / "out")
    reasons = read_csv(tmp_path / "out" / "scores.csv")["reason"].tolist()
    assert reasons == ["unreadable", "unknown_resolution", "no_tissue"]

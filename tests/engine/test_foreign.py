"""Other tools' feature files."""

import json
import shutil
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import STAND_IN, lattice, read_csv, tira, unpacked, write_h5, write_tiff

from tira_engine import (
    EmbedOptions,
    Input,
    StatedRecipe,
    TiraError,
    load_model,
    predict,
    read_bag,
    read_descriptors,
    score_bag,
    write_bag,
)
from tira_engine.cohorts.labels import labels_of
from tira_engine.encoders.recipe import Recipe
from tira_engine.encoders.registry import ENCODERS
from tira_engine.models.card import read_model_card

STATED = StatedRecipe(STAND_IN, 112)
TRIDENT = {"patch_size": 224, "patch_size_level0": 224, "target_magnification": 20}
STAMP = {"extractor": STAND_IN, "unit": "um", "tile_size_um": 112.0, "feat_type": "tile"}


def write_pt(path, content):
    torch.save(content, path := path.with_suffix(".pt"))
    return path


WRITERS = {
    "CLAM": lambda p, f, xy: write_h5(p, features=f, coords=xy.astype(np.int32)),
    "TRIDENT": lambda p, f, xy: write_h5(
        p, {"coords": TRIDENT, "features": {"encoder": STAND_IN}}, features=f, coords=xy
    ),
    "STAMP": lambda p, f, xy: write_h5(p, {"/": STAMP}, feats=f, coords=np.float32(xy / 2)),
    "STAMP 1, swapped and augmented": lambda p, f, xy: write_h5(
        p,
        {"/": {"extractor": "STAMP-extract-1.1"}},
        feats=np.vstack([f, -f]),
        coords=np.vstack([xy, xy])[:, ::-1],
        augmented=np.arange(2 * len(f)) >= len(f),
    ),
    "UNI2-h release": lambda p, f, xy: write_h5(p, features=f[None], coords=xy[None]),
    "tensors": lambda p, f, xy: write_pt(
        p, {"features": torch.tensor(f), "coords": torch.tensor(xy)}
    ),
    "arrays": lambda p, f, xy: write_pt(
        p, {"features": f, "coords": xy, "slide_dims": (np.int64(9), 9)}
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_layout_gives_the_slides_own_result_in_the_right_place(
    kind, slide, slide_bag, model, tmp_path
):
    order = np.random.default_rng(0).permutation(slide_bag.tiling.count)
    path = WRITERS[kind](
        tmp_path / "a.h5", slide_bag.features[order], slide_bag.tiling.xy_px[order]
    )
    stated = None if kind in ("TRIDENT", "STAMP") else STATED
    result = predict(Input(path, "a", "features", slide), model, EmbedOptions(stated=stated))
    expected = score_bag(slide_bag, model)
    assert result.scores["msi"].folds == pytest.approx(expected.scores["msi"].folds, abs=1e-5)
    assert result.descriptors == pytest.approx(expected.descriptors, rel=1e-4)
    placed = np.lexsort(result.tiling.xy_px.T)
    assert np.array_equal(result.tiling.xy_px[placed], slide_bag.tiling.xy_px)
    assert result.maps.attention[placed] == pytest.approx(expected.maps.attention, abs=1e-6)
    assert result.tiling.tile_px == 224


def test_a_tiles_side_is_found_in_a_sparse_sample_on_two_lattices(tmp_path):
    xy = np.random.default_rng(0).permutation(
        np.vstack([lattice(900, 30), lattice(900, 30) + 7013])
    )[:150]
    path = write_h5(tmp_path / "a.h5", features=np.ones((150, 4)), coords=xy)
    assert read_bag(path, StatedRecipe("any", 112)).tiling.tile_px == 224


def test_microns_are_never_exported_as_pixels(slide, slide_bag, model_dir, tmp_path):
    path = WRITERS["STAMP"](tmp_path / "drawn.h5", slide_bag.features, slide_bag.tiling.xy_px)
    for number, option in enumerate(([], ["--mpp", 0.5], ["--slides", slide.parent])):
        out = tmp_path / str(number)
        assert tira("predict", path, "--model", model_dir, "--out", out, *option).exit_code == 0
        x = read_csv(out / "drawn" / "tiles.csv")["x"]
        assert x.tolist() == slide_bag.tiling.xy_px[:, 0].tolist() if option else x.isna().all()
        assert read_csv(out / "descriptors.csv")["immune_mixing"][0] > 0
    write_bag(read_bag(path), tmp_path / "ours.h5")
    assert np.array_equal(read_bag(tmp_path / "ours.h5").tiling.xy_um, slide_bag.tiling.xy_px / 2)


def test_features_are_not_laid_on_another_slide_or_at_another_scale(
    scene, slide, slide_bag, model, tmp_path
):
    other = write_tiff(tmp_path / "other.tiff", scene[:1700])
    path = WRITERS["CLAM"](tmp_path / "a.h5", slide_bag.features, slide_bag.tiling.xy_px)
    write_bag(slide_bag, ours := tmp_path / "ours.h5")
    for file, on, mpp, cause in (
        (path, other, None, "lie on the tissue of other.tiff"),
        (ours, other, None, "of another slide"),
        (path, slide, 0.25, "is 56 um, but their recipe says 112"),
    ):
        with pytest.raises(TiraError, match=cause):
            predict(Input(file, "a", "features", on), model, EmbedOptions(mpp=mpp, stated=STATED))


@pytest.mark.parametrize(
    ("attributes", "width", "expected"),
    [
        ({"extractor": "virchow2"}, 1280, ("virchow2", "class", 224)),
        ({"extractor": "mahmood-uni2-0a1b2c3d"}, 1536, ("uni2", "class", 224)),
        ({"extractor": "h_optimus_0"}, 1536, ("h-optimus-0", "class", 224)),
        ({"extractor": "virchow_full"}, 2560, ("virchow_full", "unknown", 0)),
        ({"extractor": "/home/ann/trial/net.pth"}, 8, ("net.pth", "unknown", 0)),
        ({"extractor": r"C:\Users\ann\net.pth"}, 8, ("net.pth", "unknown", 0)),
        ({"extractor": "gigapath"}, 1536, ("gigapath", "unknown", 0)),
    ],
)
def test_a_name_or_a_width_alone_does_not_make_a_recipe(tmp_path, attributes, width, expected):
    path = write_h5(tmp_path / "a.h5", {"/": STAMP | attributes}, feats=np.ones((3, width), "f2"))
    recipe = read_bag(path).recipe
    assert (recipe.encoder, recipe.pooling, recipe.input_px) == expected
    with pytest.raises(TiraError, match=r"records that its tile_um is 112\.0, not 128"):
        read_bag(path, StatedRecipe(tile_um=128))


def test_what_a_tool_does_otherwise_is_stated_and_then_kept_apart(tmp_path):
    path = write_pt(tmp_path / "a", {"features": torch.ones(3, 512, dtype=torch.bfloat16)})
    usual = read_bag(path, StatedRecipe("conch", 128)).recipe
    small = read_bag(path, StatedRecipe("conch", 128, input_px=224)).recipe
    assert read_bag(path, StatedRecipe("CONCH_v1", 128)).recipe == usual
    assert usual.differences(small) == ["input_px is 224, not 448"]
    with pytest.raises(TiraError, match="512 wide, but those of midnight are 3072"):
        read_bag(path, StatedRecipe("midnight", 128))
    (tmp_path / "info.json").write_text(json.dumps({"microns": 256, "normalized": True}))
    old = write_h5(tmp_path / "b.h5", feats=np.ones((20, 4)), coords=lattice(20))
    bag = read_bag(old, StatedRecipe("ctranspath"))
    assert (bag.recipe.color, bag.tiling.xy_um[1].tolist()) == ("macenko", [256, 0])


ROWS, XY = np.ones((3, 512), np.float32), lattice(3)


def stamp_conch(path, **attributes):
    return write_h5(path, {"/": STAMP | {"extractor": "conch"} | attributes}, feats=ROWS)


def trident_conch(path, **attributes):
    about = {"coords": TRIDENT | attributes, "features": {"encoder": "conch_v1"}}
    return write_h5(path, about, features=ROWS, coords=XY)


@pytest.mark.parametrize(
    ("write", "fed"),
    [
        (stamp_conch, (224, 448)),
        (lambda p: stamp_conch(p, tile_size_px=256), (256, 448)),
        (lambda p: stamp_conch(p, tile_size_px=512), (448, 0)),
        (lambda p: write_h5(p, features=ROWS, coords=XY), (224, 0)),
        (lambda p: write_pt(p, torch.tensor(ROWS)), (224, 0)),
        (lambda p: write_pt(p, ROWS), (448, 0)),
        (trident_conch, (448, 0)),
        (lambda p: trident_conch(p, patch_size=112, target_magnification=10), (112, 448)),
    ],
)
def test_conch_on_smaller_tiles_is_another_recipe(tmp_path, write, fed):
    ours = ENCODERS["conch"].recipe
    # As the panel states it, when the user answers its question with Yes.
    recipe = read_bag(write(tmp_path / "a.h5"), StatedRecipe.confirming(ours)).recipe
    assert (recipe.input_px, recipe.enlarged_to_px) == fed
    assert bool(ours.differences(recipe)) == (fed != (448, 0))


def test_a_stated_size_overrules_a_tools_default_but_not_its_record(tmp_path):
    stated = StatedRecipe("conch", 112, input_px=448)
    for path in (write_h5(tmp_path / "a.h5", features=ROWS), stamp_conch(tmp_path / "b.h5")):
        assert not ENCODERS["conch"].recipe.differences(read_bag(path, stated).recipe)
    with pytest.raises(TiraError, match="records that its input_px is 224, not 448"):
        read_bag(stamp_conch(tmp_path / "c.h5", tile_size_px=224), stated)


@pytest.mark.parametrize(
    ("extractor", "was", "is_ours"),
    [
        ("conch", Recipe("conch", "unknown", "attention pooler", 512, input_px=448), False),
        ("h_optimus_0", Recipe("h_optimus_0", "unknown", "unknown", 1536, input_px=0), True),
    ],
)
def test_an_older_model_still_takes_the_files_it_was_trained_on(extractor, was, is_ours, tmp_path):
    card_file = unpacked("format-3", tmp_path) / "model" / "model.json"
    changes = {"recipe": asdict(was), "foreign": {"layouts": ["STAMP"], "signature": []}}
    card_file.write_text(json.dumps(json.loads(card_file.read_text()) | changes))
    card = read_model_card(card_file.parent)
    about = STAMP | {"extractor": extractor, "tile_size_px": 224}
    path = write_h5(tmp_path / "a.h5", {"/": about}, feats=np.ones((3, was.width)))
    assert read_bag(path, card.statement).recipe == card.recipe
    assert is_ours != bool(card.recipe.differences(ENCODERS[card.recipe.encoder].recipe))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("Code from a feature file ran.",)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda p: write_h5(p, features=np.ones((0, 4)), coords=np.ones((0, 2))), "no tiles"),
        (lambda p: write_h5(p, features=np.ones(4)), "Slide-level"),
        (lambda p: write_h5(p, {"/": {"feat_type": "patient"}}, feats=np.ones(4)), "whole patient"),
        (lambda p: write_h5(p, features=np.full((2, 4), np.nan)), "not finite"),
        (lambda p: write_h5(p, features=np.ones((2, 4)), coords=np.ones((3, 2))), "an x and a y"),
        (lambda p: write_h5(p, other=np.ones(2)), "no features"),
        (lambda p: write_pt(p, {"features": Trap()}), "could run code"),
        (lambda p: write_pt(p, {"weight": torch.ones(2)}), "It has: weight"),
        (lambda p: write_pt(p, "text"), "not a row of features"),
    ],
)
def test_a_file_that_is_no_bag_is_refused_by_its_cause(tmp_path, write, cause):
    with pytest.raises(TiraError, match=cause):
        read_bag(write(tmp_path / "a.h5"), StatedRecipe("any", 112))


@pytest.fixture(scope="module")
def tensors(tmp_path_factory):
    """Bare tensors of an encoder that we lack, whose first feature follows a gene and the label."""
    folder, rng = tmp_path_factory.mktemp("tensors"), np.random.default_rng(0)
    shared, table = rng.normal(size=96), pd.DataFrame({"patient": [f"{n:03}" for n in range(24)]})
    table = table.assign(msi=np.arange(24) % 2, organ="colon", CD8A=rng.normal(size=24))
    for name, label in zip(table["patient"], table["msi"], strict=True):
        rows = shared + rng.normal(size=(6, 96)) + 3 * label * (np.arange(96) < 8)
        write_pt(folder / name, torch.tensor(rows))
    table.to_csv(folder / "labels.csv", index=False)
    return folder


def test_a_recipe_is_stated_once_and_guards_what_is_scored_later(tensors, slide, tmp_path):
    labels, out = tensors / "labels.csv", tmp_path / "m"
    call = ["train", tensors, "--labels", labels, "--out", out, "--epochs", 6, "--folds", 2]
    assert "State it with --encoder and --tile-um" in tira(*call).output
    call += ["--encoder", "ours", "--tile-um", 256]
    assert "--tissue, or --descriptors" in tira(*call).output
    assert "known for 24 patients: CD8A\n" in tira(*call, "--descriptors", labels).output
    model = load_model(out)
    assert (model.tissue, model.card.stage1_targets) == (None, ("CD8A",))
    low, high = (predict(tensors / f"00{n}.pt", model).scores["msi"].probability for n in "01")
    assert low < high
    stranger = torch.tensor(np.random.default_rng(1).normal(size=96) + np.zeros((6, 1)))
    assert "another encoder's" in predict(write_pt(tmp_path / "x", stranger), model).notes[0]
    with pytest.raises(TiraError, match="does not record how"):
        predict(write_h5(tmp_path / "x.h5", features=stranger.numpy()), model)
    with pytest.raises(TiraError, match="width is 8, not 96"):
        predict(write_pt(tmp_path / "x", torch.ones(3, 8)), model)
    with pytest.raises(TiraError, match="cannot be computed here"):
        predict(slide, model)


def test_a_model_trained_on_other_tools_files_scores_slides_at_their_tile_size(
    cohort_dir, encoder, slide, tmp_path
):
    for path in cohort_dir.glob("*.h5"):
        bag = read_bag(path)
        WRITERS["CLAM"](tmp_path / path.name, bag.features, bag.tiling.xy_px)
        write_pt(tmp_path / path.name, torch.tensor(bag.features))
    call = ["train", tmp_path, "--labels", cohort_dir / "labels.csv", "--out", tmp_path / "m"]
    run = tira(*call, "--method", "abmil", "--epochs", 1, "--encoder", STAND_IN, "--tile-um", 128)
    assert "40 patients, 40 files" in run.output
    result = predict(slide, tmp_path / "m")
    assert (result.status, result.tiling.tile_px) == ("ok", 256)
    with pytest.raises(TiraError, match="The model records that its tile_um is 128"):
        predict(slide, tmp_path / "m", EmbedOptions(stated=STATED))


def test_descriptors_are_any_numbers_about_patients_but_never_their_labels(tmp_path):
    path = tmp_path / "measured.csv"
    path.write_text("Patient;TMB;site;CD8 %;Ki67\n007;30;A;1,5;\n007;30;A;2,5;4\nnobody;1;B;9;9\n")
    table = read_descriptors(path, labels_of(["007", "008"]))
    assert table.to_dict("index") == {"007": {"CD8 %": 2.0, "Ki67": 4.0}}
    path.write_text("patient,CD8\n1,2\n2,3\n3,high\n")
    with pytest.raises(TiraError, match="'high' in column CD8 is not a number"):
        read_descriptors(path, labels_of("123"))


def test_embed_never_writes_over_features_that_it_cannot_make_again(slide, encoder, tmp_path):
    theirs = write_h5(tmp_path / "drawn.h5", features=np.ones((2, 4)))
    shutil.copy(theirs, tmp_path / "before")
    run = tira("embed", slide, "--encoder", STAND_IN, "--out", tmp_path)
    assert (run.exit_code, "TIRA did not write it" in run.output) == (1, True)
    assert theirs.read_bytes() == (tmp_path / "before").read_bytes()

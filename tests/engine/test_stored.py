"""What users stored with an earlier release must open whole. The examples are never rewritten."""

import json

import numpy as np
import pytest
from helpers import read_csv, tira, unpacked

from tira_engine import load_model, load_tissue_model, read_bag, read_result, score_bag
from tira_engine.core.tissue import DEFAULT_TISSUES
from tira_engine.encoders.registry import DEFAULT_ENCODER
from tira_engine.models.card import STARTER_NAME
from tira_engine.models.old_cards import FORMAT_VERSION
from tira_engine.viewing.worklist import Worklist


@pytest.fixture
def stored(tmp_path):
    return unpacked("format-1", tmp_path)


def test_a_stored_model_scores_a_stored_feature_file_as_it_did(stored):
    bag, then = read_bag(stored / "features.h5"), read_result(stored / "result.h5")
    now = score_bag(bag, load_model(stored / "model"))
    expected = json.loads((stored / "expected.json").read_text())
    for result in (then, now):
        assert result.scores["msi"].folds == pytest.approx(expected["msi_folds"], abs=1e-5)
        assert result.scores["msi"].verdict == expected["verdict"]
        assert result.descriptors == pytest.approx(expected["descriptors"], rel=1e-4)
    assert now.maps.attention == pytest.approx(then.maps.attention, rel=1e-4)
    assert np.array_equal(now.tiling.flawed, then.tiling.flawed)
    assert (now.tiling.slide, bag.views.shape) == (then.tiling.slide, (1, 60, 8))
    classes = load_tissue_model(stored / "tissue").classifier.probabilities(bag.features)
    assert classes == pytest.approx(then.maps.probabilities, abs=1e-5)


def test_a_stored_worklist_still_has_its_results(stored):
    worklist, card = Worklist(stored / "worklist"), load_model(stored / "model").card
    (entry,) = worklist.entries(card)
    assert (entry.name, entry.mpp, entry.is_finished) == ("example", 0.5, True)
    assert worklist.result(entry, card).scores == read_result(stored / "result.h5").scores


def test_a_stored_model_of_other_tools_features_scores_as_it_did(tmp_path):
    stored = unpacked("format-2", tmp_path)
    model, bag = load_model(stored / "model"), read_bag(stored / "features.h5")
    expected = json.loads((stored / "expected.json").read_text())["msi_folds"]
    for result in (read_result(stored / "result.h5"), score_bag(bag, model)):
        assert result.scores["msi"].folds == pytest.approx(expected, abs=1e-5)
        assert result.tiling.xy_um[1].tolist() == [256, 0]
    assert (model.card.statement.layouts, len(model.card.foreign.signature)) == (("STAMP",), 48)


def test_a_stored_steady_model_and_its_result_and_worklist_open_whole(tmp_path):
    stored = unpacked("format-3", tmp_path)
    model, then = load_model(stored / "model"), read_result(stored / "result.h5")
    now = score_bag(read_bag(stored / "features.h5"), model, organ="gastric")
    assert now.scores["msi"].folds == pytest.approx(then.scores["msi"].folds, abs=1e-5)
    assert (model.card.is_steady, model.card.tissue.tells_adenoma) == (True, True)
    assert (then.organ, then.scores["msi"].no_call) == ("gastric", "zero-shot")
    assert [note.code for note in then.notes] == [note.code for note in now.notes]
    assert np.array_equal(now.maps.tumor, then.maps.tumor)
    (entry,) = (worklist := Worklist(stored / "worklist")).entries(model.card)
    assert worklist.result(entry, model.card).scores == then.scores


def test_a_stored_model_with_an_adapter_a_fold_scores_and_guards_as_it_did(tmp_path):
    stored = unpacked("format-4", tmp_path)
    result = score_bag(read_bag(stored / "P05.h5"), load_model(stored / "model"))
    expected = json.loads((stored / "expected.json").read_text())["msi_folds"]
    assert result.scores["msi"].folds == pytest.approx(expected, abs=1e-5)
    assert result.trained_on


def test_the_old_starters_files_open_and_its_features_are_refused_with_advice(tmp_path):
    stored = unpacked("old-starter", tmp_path)
    result = read_result(stored / "out" / "example" / "result.h5")
    assert (result.status, result.model.name) == ("ok", "starter")
    assert result.notes[-1].code == "old_starter"
    assert read_bag(stored / "features.h5").recipe.encoder == "dinov2-small-b8"
    done = tira("predict", stored / "features.h5", "--out", stored / "out")
    assert f"Embed again with the encoder {DEFAULT_ENCODER}" in done.output
    table = read_csv(stored / "out" / "scores.csv").set_index("slide")
    assert table["reason"].fillna("").to_dict() == {"features": "other_recipe", "example": ""}
    assert table["model"].to_dict() == {"features": STARTER_NAME, "example": "starter"}
    assert "old starter" in table.loc["example", "notes"]


def test_the_newest_model_format_has_an_example(tmp_path):
    card = unpacked(f"format-{FORMAT_VERSION}", tmp_path) / "model" / "model.json"
    assert json.loads(card.read_text())["format_version"] == FORMAT_VERSION


def test_an_old_card_gains_its_outputs_and_classes_and_keeps_its_rule_for_patients(stored):
    old = json.loads((path := stored / "model" / "model.json").read_text())
    shares = ("threshold", "target_sensitivity", "sensitivity", "sensitivity_low", "specificity")
    rule = dict.fromkeys((*shares, "tests_saved"), 0.5) | {"patients": 20, "positives": 10}
    path.write_text(json.dumps(old | {"tasks": {"msi": old["tasks"]["msi"] | {"rule_out": rule}}}))
    card = load_model(stored / "model").card
    assert (list(card.tasks), card.outputs) == (["msi"], ("msi", "tmb"))
    assert (card.tissues, card.tissue.believable_shrink) == (DEFAULT_TISSUES, (0.6, 1.45))
    assert (card.tasks["msi"].rule_out.unit, card.tasks["msi"].auprc) == ("patient", None)

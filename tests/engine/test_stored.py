"""What users stored with an earlier release must open whole. The examples are never rewritten."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from napari_tira.worklist import Worklist
from tira_engine import load_model, load_tissue_model, read_bag, read_result, score_bag
from tira_engine.models.card import FORMAT_VERSION


def unpacked(version, folder):
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / f"format-{version}.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def stored(tmp_path):
    return unpacked(1, tmp_path)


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
    stored = unpacked(2, tmp_path)
    model, bag = load_model(stored / "model"), read_bag(stored / "features.h5")
    expected = json.loads((stored / "expected.json").read_text())["msi_folds"]
    for result in (read_result(stored / "result.h5"), score_bag(bag, model)):
        assert result.scores["msi"].folds == pytest.approx(expected, abs=1e-5)
        assert result.tiling.xy_um[1].tolist() == [256, 0]
    assert (model.card.statement.layouts, len(model.card.foreign.signature)) == (("STAMP",), 48)


def test_the_newest_model_format_has_an_example(tmp_path):
    assert (
        load_model(unpacked(FORMAT_VERSION, tmp_path) / "model").card.format_version
        == FORMAT_VERSION
    )

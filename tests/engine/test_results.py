"""A result follows its model's tasks and tissue classes, and can be looked at in a notebook."""

import copy
import json
import pickle
import re
from dataclasses import replace

import h5py
import numpy as np
import pytest
import shapely
from helpers import read_csv, tira, unpacked

from tira_engine import (
    EmbedOptions,
    Note,
    Region,
    TiraError,
    predict,
    read_result,
    score_bag,
    write_outputs,
)
from tira_engine.bags.bag import Tiling
from tira_engine.cli.advice import advised
from tira_engine.core.errors import ResolutionError, UnstatedRecipeError, portable
from tira_engine.core.tissue import TissueClass
from tira_engine.prediction.calls import for_organ
from tira_engine.prediction.result_file import write_result

DEFAULT_HEADER = (
    "slide,status,msi,tmb,msi_sd,tmb_sd,tiles,tiles_total,notes,partial,msi_low,msi_high,"
    "msi_threshold,msi_call,tmb_low,tmb_high,tmb_threshold,tmb_call,mpp,mpp_source,precision,"
    "model,model_id,trained_on,source,reason,tumor_mm2,outlined,organ,organ_assumed,pieces,"
    "msi_patient_threshold,tmb_patient_threshold,patient"
)


@pytest.fixture
def other_model(model):
    """The same networks under other names: BRAF is the second output, and four classes are left."""
    classifier = copy.deepcopy(model.tissue.classifier)
    rows, last = model.card.tissues.indices("TUM", "NORM", "STR", "LYM"), classifier.layers[-1]
    last.weight.data, last.bias.data = last.weight[rows], last.bias[rows]
    labels = {"TUM": "Carcinoma", "GLAND": "Glands", "STR": "Stroma", "LYM": "Immune cells"}
    classes = tuple(TissueClass(code, label, "#aa5500") for code, label in labels.items())
    tissue = model.tissue.card.model_copy(update={"classes": classes})
    changes = {"tasks": {"BRAF": model.card.tasks["tmb"]}, "outputs": ("POLE", "BRAF")}
    changes["training"] = model.card.training.model_copy(update={"notes": {}})
    return replace(
        model,
        card=model.card.model_copy(update=changes | {"tissue": tissue}),
        tissue=replace(model.tissue, card=tissue, classifier=classifier),
    )


def texts_of(figure):
    return " ".join(text.get_text() for text in figure.findobj(lambda a: hasattr(a, "get_text")))


def test_every_output_follows_the_models_tasks_and_tissue_classes(
    model, other_model, slide_bag, tmp_path
):
    usual, result = score_bag(slide_bag, model), score_bag(slide_bag, other_model)
    assert result.scores["BRAF"].folds == usual.scores["tmb"].folds
    assert np.array_equal(result.evidence("BRAF"), usual.evidence("tmb"))
    assert result.descriptors == pytest.approx(usual.descriptors, rel=0.05)
    with pytest.raises(TiraError, match="scores BRAF, and not msi"):
        result.evidence("msi")
    folder = write_outputs(result, tmp_path)
    stored = read_result(folder)
    assert stored.model == result.model
    assert list(stored.to_frame())[4:9] == ["p_TUM", "p_GLAND", "p_STR", "p_LYM", "attention"]
    files = [tmp_path / "scores.csv", *(folder / n for n in ("tiles.csv", "qupath.geojson"))]
    report = re.sub(r"base64,[^\"]*", "", (folder / "report.html").read_text())
    shown = [report, texts_of(stored.plot()), repr(stored), stored._repr_html_()]
    for text in [*shown, *(file.read_text() for file in files)]:
        assert "BRAF" in text
        assert not re.search("msi|tmb|mucin", text, re.IGNORECASE)
    assert all(words in report for words in ("For BRAF-positive", "Immune cells"))
    assert tira("describe", folder / "tiles.csv", "--out", tmp_path / "d.csv").exit_code == 0
    again = read_csv(tmp_path / "d.csv").iloc[0][list(result.descriptors)].to_dict()
    assert again == pytest.approx(result.descriptors, rel=1e-5)


def test_a_folder_of_several_models_has_the_columns_of_all(model, other_model, slide_bag, tmp_path):
    bag = replace(slide_bag, tiling=replace(slide_bag.tiling, slide=None))
    write_outputs(score_bag(bag, model), tmp_path)
    assert ",".join(read_csv(tmp_path / "scores.csv")) == DEFAULT_HEADER
    write_outputs(score_bag(replace(bag, name="other"), other_model), tmp_path)
    table = read_csv(tmp_path / "scores.csv").set_index("slide")
    assert set(list(table)[1:5]) == {"msi", "tmb", "POLE", "BRAF"}
    assert table.loc["other", "BRAF"] == table.loc[bag.name, "tmb"]
    assert np.isnan([table.loc["other", "msi"], table.loc[bag.name, "BRAF"]]).all()


def test_a_bag_and_a_models_folder_can_be_given_directly(model, model_dir, slide_bag):
    expected = score_bag(slide_bag, model).scores
    assert score_bag(slide_bag, str(model_dir)).scores == expected
    assert predict(slide_bag, str(model_dir)).scores == expected
    assert predict(slide_bag, model, EmbedOptions(max_tiles=90)).tiling.count == 90
    elsewhere = EmbedOptions(region=Region((shapely.box(9e4, 9e4, 1e5, 1e5),)))
    assert predict(slide_bag, model, elsewhere).reason == "empty_region"


def test_a_notebook_shows_a_result_briefly_and_names_stay_text(model, slide_bag):
    result = score_bag(replace(slide_bag, name="<script>$\\x$"), model)
    parts = [result, result.model, result.maps, result.scores["msi"]]
    assert max(len(repr(part)) for part in (*parts, result.tiling, result.pieces[0])) < 300
    assert not any("<script" in part._repr_html_() for part in parts)
    assert "&lt;script&gt;" in result._repr_html_()
    figure = result.plot()
    figure.draw_without_rendering()
    assert all(words in texts_of(figure) for words in (result.name, "Slide", "Evidence for TMB"))


def test_results_without_a_slide_positions_or_a_score_can_be_plotted(model, slide_bag):
    count, xy_px = slide_bag.tiling.count, slide_bag.tiling.xy_px
    in_microns = score_bag(replace(slide_bag, tiling=Tiling(count, count, xy_um=xy_px / 2)), model)
    assert sum(len(axes.images) for axes in in_microns.plot().axes) == 4
    nowhere = score_bag(replace(slide_bag, tiling=Tiling(count, count)), model)
    assert f"share of {count} tiles" in texts_of(nowhere.plot())
    refused = score_bag(slide_bag, model, min_tumor_mm2=100)
    assert "Not assessable. No tumor" in texts_of(refused.plot())
    assert replace(refused, tiling=Tiling(0, 0), maps=type(refused.maps)()).plot()._repr_png_()


def test_errors_keep_their_code_and_values_and_only_the_command_line_names_flags():
    errors = {
        "--mpp": ResolutionError("a.tif does not record its resolution."),
        "State it with --tile-um.": UnstatedRecipeError("a.h5", "CLAM", ["tile_um"]),
        "--min-tumor-mm2 0": TiraError(Note("no_tumor", "None {found}.", is_tile_folder=True)),
    }
    for advice, error in errors.items():
        copied, sent = pickle.loads(pickle.dumps([error, portable(error)]))
        assert type(copied) is type(error)
        for one in (copied, sent):
            assert (str(one), one.code, one.values) == (str(error), error.code, error.values)
            assert "--" not in str(one)
            assert advice in advised(one)


def test_an_old_result_gets_its_tasks_its_outline_and_notes_without_flags(
    model, slide_bag, tmp_path
):
    outline = Region((shapely.Point(1900, 1700).buffer(700),))
    first = score_bag(slide_bag, model, tumor=outline)
    write_result(first, path := tmp_path / "result.h5")
    with h5py.File(path, "r+") as file:
        header = json.loads(file.attrs["tira"]) | {"format_version": 2}
        del header["outline"], header["pieces"]
        header["model"] = {key: header["model"][key] for key in ("name", "id", "summary", "organs")}
        header["notes"][0] = "No maps. Name its slide with --slides."
        file.attrs["tira"] = np.bytes_(json.dumps(header))
    old = read_result(path)
    assert (old.model, old.notes[0]) == (first.model, "No maps.")
    assert score_bag(slide_bag, model, tumor=old.outline).scores == first.scores


def test_naming_an_organ_repeats_no_note_of_a_format_1_result(tmp_path):
    path = unpacked("format-1", tmp_path) / "result.h5"
    text = "The folds disagree on MSI: 1 of 2 are above the threshold."
    with h5py.File(path, "r+") as file:
        header = json.loads(file.attrs["tira"]) | {"notes": [text]}
        header["scores"] = [header["scores"][0] | {"folds": [0, 1], "interval": None}]
        file.attrs["tira"] = np.bytes_(json.dumps(header))
    assert for_organ(read_result(path), "gastric").notes.count(text) == 1


def test_a_stored_result_of_format_3_opens_whole(tmp_path):
    stored = unpacked("result-3", tmp_path)
    result, expected = read_result(stored / "result.h5"), read_csv(stored / "tiles.csv")
    assert (result.model.tasks, result.tissues.codes[1]) == (("BRAF",), "GLAND")
    assert result.headline == (stored / "headline.txt").read_text()
    assert result.to_frame()["tissue"].tolist() == expected["tissue"].tolist()
    assert result.evidence("BRAF") == pytest.approx(expected["BRAF_evidence"].to_numpy())

"""Slides without tumor, outlines, organs and the old starter's results, in a real window."""

import shutil

import numpy as np
from helpers import read_csv, unpacked, write_tiff
from qtpy.QtWidgets import QFileDialog

from tira_engine.core.organs import ORGANS
from tira_engine.storage.files import data_dir
from tira_engine.viewing.worklist import OLD_STARTER_FOLDER


def choose(chooser, organ):
    chooser.choices.setCurrentIndex(ORGANS.index(organ) + 1)
    chooser.choices.activated.emit(chooser.choices.currentIndex())


def states(page):
    items = map(page.tree.topLevelItem, range(page.tree.topLevelItemCount()))
    return {item.text(0): item.text(3) for item in items}


def test_a_slide_without_tumor_offers_an_outline_which_gets_it_scored(
    window, stroma_slide, encoded
):
    window.open(stroma_slide)
    panel = window.panel
    assert window.predict().reason == "no_tumor"
    assert "No tumor" in panel.scores.state.text()
    assert "Click Outline the tumor" in panel.scores.state.text()
    assert "tissue" in window.session.overlays.layers
    encoded.clear()
    panel.outline_button.click()
    window.viewer.layers["Tumor region"].add_rectangles(np.array([[448, 448], [1120, 1344]]))
    window.settle()
    result = window.session.result
    assert (result.is_outlined, result.maps.pooled.sum(), encoded) == (True, 12, [])
    assert "outlined by a person" in panel.scores.notes.text()
    assert panel.outline_button.isHidden()
    window.session.clear_region()
    assert window.session.result.reason == "no_tumor"


def test_naming_the_organ_changes_the_call_at_once_and_is_remembered(window, slide, encoded):
    window.open(slide)
    score, verdict = window.predict().scores["msi"], window.panel.scores.cards["msi"].verdict
    assert verdict.text().endswith("if colorectal")
    encoded.clear()
    choose(window.panel.organ, "colorectal")
    assert verdict.text().endswith("threshold")
    choose(window.panel.organ, "gastric")
    window.viewer.layers.clear()
    window.settle()
    window.open(slide)
    verdict = window.panel.scores.cards["msi"].verdict
    assert (verdict.text(), encoded) == ("no call (zero-shot)", [])
    assert window.session.result.scores["msi"].folds == score.folds


def test_a_worklist_asks_once_for_each_folder_and_exports_each_organ(
    window, slide, scene, stroma_slide, tmp_path
):
    page = window.panel.worklist
    for folder in ("stomach", "colon"):
        (tmp_path / folder).mkdir()
    shutil.copy(slide, tmp_path / "stomach" / "a.tiff")
    shutil.copy(stroma_slide, tmp_path / "stomach" / "b.tif")
    write_tiff(tmp_path / "colon" / "c.tif", scene[:1800])
    for folder, organ in (("stomach", "gastric"), ("colon", "colorectal")):
        assert page.organ.isHidden()
        page.add_folder(tmp_path / folder)
        window.settle()
        assert not page.organ.isHidden()
        choose(page.organ, organ)
        window.settle()
    assert states(page) == {"a": "zero-shot", "b": "no tumor found", "c": "done"}
    window.session.worklist.export(window.session.card, tmp_path)
    table = read_csv(tmp_path / "scores.csv")
    assert table["organ"].tolist() == ["gastric", "gastric", "colorectal"]
    assert table["msi_call"].isna().tolist() == [True, True, False]


def test_the_old_starters_results_open_marked_and_stay_apart(
    starter_window, slide, tmp_path, monkeypatch
):
    window, page = starter_window, starter_window.panel.worklist
    shutil.rmtree(data_dir() / "worklist")
    shutil.copytree(unpacked("old-starter", tmp_path) / "worklist", data_dir() / "worklist")
    page.refresh()
    window.settle()
    assert states(page) == {"example": "old starter"}
    assert page.tree.topLevelItem(0).text(1) == ""
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    page.export_button.click()
    window.settle()
    assert [path.name for path in (tmp_path / "TIRA worklist").iterdir()] == [OLD_STARTER_FOLDER]
    row = read_csv(tmp_path / "TIRA worklist" / OLD_STARTER_FOLDER / "scores.csv").iloc[0]
    assert (row["model"], "old starter" in row["notes"]) == ("starter", True)
    assert row["notes"].count("The folds disagree on MSI") == 1

    # The example's own slide is not stored, so another stands in under its result.
    window.open(slide)
    window.session.entry = page.tree.topLevelItem(0).entry
    window.panel.old_result_button.click()
    window.settle()
    assert window.panel.scores.cards["msi"].value.text() == f"MSI {row['msi']:.2f}"
    assert "withdrawn" in window.panel.scores.withdrawn.text()
    assert "attention" in window.session.overlays.layers


def test_a_slide_opened_through_a_link_keeps_the_links_name(window, stroma_slide, tmp_path):
    (link := tmp_path / "case 7.tif").symlink_to(stroma_slide)
    window.open(link)
    result = window.predict()
    assert window.viewer.layers[0].name == result.name == "case 7"
    assert result.source.endswith("case 7.tif")

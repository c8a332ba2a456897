"""The panel in a real window."""

import gc
import json
import shutil
import threading
import weakref
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import shapely
from helpers import read_csv, tira, write_h5, write_tiff
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QScrollArea
from shapely.geometry import mapping
from superqt.utils._ensure_thread import CallCallable

from napari_tira.layers.slicing import relay_slices
from tira_engine import predict
from tira_engine.core import devices
from tira_engine.encoders import runtime
from tira_engine.encoders.network import TileNetwork
from tira_engine.export.qupath import write_geojson

TUMOR = shapely.box(1120, 896, 2464, 2240)


@pytest.fixture
def gate(monkeypatch):
    """Holds the encoder after about 150 tiles, until it is set."""
    opened, sizes, encode = threading.Event(), [], runtime.Encoder._encode_batch

    def held(self, tiles):
        sizes.append(len(tiles))
        if sum(sizes) > 150:
            opened.wait(60)
        return encode(self, tiles)

    monkeypatch.setattr(runtime.Encoder, "_encode_batch", held)
    yield opened
    opened.set()


def pick(monkeypatch, path):
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))
    for dialog in ("getOpenFileName", "getSaveFileName"):
        monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(path), ""))


def test_clicking_predict_gives_the_command_lines_numbers(
    starter_window, slide, tmp_path, monkeypatch
):
    window, panel = starter_window, starter_window.panel
    pick(monkeypatch, slide)
    panel.slide.open_button.click()
    window.settle()
    (outline := tmp_path / "tumor.geojson").write_text(json.dumps(mapping(TUMOR)))
    pick(monkeypatch, outline)
    panel.region_tools.import_outline_button.click()
    window.qtbot.mouseClick(panel.predict_button, Qt.MouseButton.LeftButton)
    window.settle()
    pick(monkeypatch, tmp_path)
    panel.exports.csv.click()
    window.settle()
    call = ("predict", slide, "--tumor", outline, "--no-cache")
    assert tira(*call, "--out", tmp_path / "cli").exit_code == 0
    for name in ("scores.csv", "descriptors.csv", "drawn/tiles.csv"):
        assert (tmp_path / "drawn TIRA" / name).read_text() == (tmp_path / "cli" / name).read_text()
    row = read_csv(tmp_path / "cli" / "scores.csv").iloc[0]
    assert panel.scores.cards["msi"].value.text() == f"MSI {row['msi']:.2f}"
    assert panel.scores.cards["tmb"].value.text() == f"TMB {row['tmb']:.2f}"
    for said in (
        "colorectal cancer only",
        "general-purpose",
        "not the paper's",
        "95% CI",
        "not for diagnosis",
    ):
        assert said in panel.model.summary.text()
    layers = window.session.overlays.layers
    assert np.isfinite(layers["attention"].data).any()
    assert len(np.unique(layers["tissue"].data)) > 3
    assert window.viewer.canvas.overlays.scale_bar.visible


def test_another_tools_features_are_scored_beside_their_slide(
    window, slide, slide_bag, encoded, tmp_path, monkeypatch
):
    # As CLAM does, one part of the tissue has a lattice of its own.
    xy_px = slide_bag.tiling.xy_px + np.outer(slide_bag.tiling.xy_px[:, 0] > 2000, [37, 11])
    write_h5(tmp_path / "clam.h5", features=slide_bag.features, coords=xy_px)
    window.open(slide)
    pick(monkeypatch, tmp_path / "clam.h5")
    chooser = window.panel.features
    chooser.open_button.click()
    window.settle()
    assert window.session.result is None
    assert "by stand-in with 112 um tiles?" in chooser.asked.text()
    chooser.yes_button.click()
    window.settle()
    window.session.overlays.choose("tissue")
    result, layer = window.session.result, window.session.overlays.layers["tissue"]
    assert result.scores
    assert not encoded
    assert set(map(tuple, result.tiling.xy_px)) == set(map(tuple, xy_px))
    for inset_px in (4, 219):
        shown = [
            layer.get_value((xy[::-1] + inset_px) * 0.5, world=True) for xy in result.tiling.xy_px
        ]
        assert shown == (result.maps.probabilities.argmax(axis=1) + 1).tolist()
    assert not window.session.worklist.entries(window.session.card)
    chooser.drop_button.click()
    assert (window.session.result, chooser.isHidden()) == (None, True)


@pytest.mark.parametrize("screen_px_a_slide_px", [4, 1 / 4.5])
def test_on_screen_an_overlay_ends_where_its_tile_does(
    window, scene, tmp_path, screen_px_a_slide_px
):
    rgb = np.full_like(scene, 255)
    rgb[1120:3360, 1120:4256] = scene[600:2840, 600:3736] // 10 * 8
    window.open(write_tiff(tmp_path / "a.tif", rgb))
    window.predict()
    viewer, overlays = window.viewer, window.session.overlays
    viewer.canvas.overlays.scale_bar.visible = overlays.layers["interface"].visible = False
    viewer.scene.camera.center = (3360 * 0.5, 4256 * 0.5 - 10)
    viewer.scene.camera.zoom = screen_px_a_slide_px / 0.5
    overlays.set_opacity(1.0)

    def last_dark_row_and_column(key):
        overlays.choose(key)
        viewer.layers[0].visible = key is None
        window.qtbot.wait(300)
        shot = viewer.screenshot(flash=False)[..., :3].astype(int)
        height, width = shot.shape[:2]
        shot = shot[
            height // 2 - 20 : height // 2 + 20, : width // 2 + round(30 * screen_px_a_slide_px)
        ]
        covered = shot.max(axis=2) > 0 if key else shot[..., 1] < 222
        return [np.flatnonzero(covered.mean(axis=axis) > 0.2)[-1] for axis in (1, 0)]

    assert np.abs(np.subtract(*map(last_dark_row_and_column, (None, "tissue")))).max() <= 1


def test_a_provisional_score_is_shown_and_stop_keeps_it(window, slide, model, gate):
    window.open(slide)
    panel = window.panel
    panel.predict_button.click()
    window.wait(lambda: window.session.result)
    assert panel.scores.state.text().startswith("Provisional, from 128 of")
    assert "Sampling interval" in panel.scores.cards["msi"].details.text()
    assert "Embedding tiles" in panel.progress.text.text()
    assert not panel.predict_button.isEnabled()
    panel.stop_button.click()
    gate.set()
    window.settle()
    assert panel.scores.state.text().startswith("Partial")
    assert panel.descriptors.values["Immune mixing"].text() == "\N{EN DASH}"
    assert window.predict().scores == predict(slide, model).scores
    assert panel.scores.state.isHidden()


def test_opening_another_slide_during_a_run_never_mixes_results(
    window, slide, scene, tmp_path, gate
):
    window.open(slide)
    window.panel.predict_button.click()
    window.wait(lambda: window.session.result)
    window.viewer.open(write_tiff(tmp_path / "other.tif", scene[:2000]), plugin="napari-tira")
    window.settle()
    gate.set()
    window.session.predicting.shut_down()
    window.settle()
    assert window.session.result is None
    assert [layer.name for layer in window.viewer.layers] == ["other"]
    assert window.predict().name == "other"
    window.viewer.layers.remove("other")
    window.settle()
    assert (window.session.result, len(window.viewer.layers)) == (None, 0)


@pytest.mark.parametrize(
    ("error", "said"),
    [(RuntimeError("CUDA out of memory"), "ran out of memory"), (KeyError("x"), "unexpected")],
)
def test_an_error_of_any_kind_leaves_the_panel_usable(window, slide, monkeypatch, error, said):
    def fail(*_):
        raise error

    window.open(slide)
    with monkeypatch.context() as patch:
        patch.setattr(runtime.Encoder, "_encode_batch", fail)
        assert window.predict() is None
    assert said in window.panel.message.text()
    assert window.predict().status == "ok"
    assert window.panel.message.isHidden()


def test_a_bad_slide_or_model_is_explained_and_changes_nothing(
    window, slide, tmp_path, monkeypatch
):
    window.predict()
    assert window.panel.message.text() == "Open a slide first."
    window.open(slide)
    result = window.predict()
    (tmp_path / "<b>x.svs").write_text("not a slide")
    window.open(tmp_path / "<b>x.svs")
    assert "<b>x.svs cannot be read" in window.panel.message.text()
    assert window.panel.message.textFormat() == Qt.TextFormat.PlainText
    pick(monkeypatch, tmp_path)
    window.panel.model.load_button.click()
    window.settle()
    assert "not a model folder" in window.panel.message.text()
    assert (window.session.result, window.panel.model.recent.currentText()) == (result, "small")


def test_a_slide_with_no_resolution_asks_for_one(window, scene, tmp_path):
    window.open(write_tiff(tmp_path / "a.tif", scene, None))
    assert window.panel.slide.question.isVisible()
    assert window.predict() is None
    assert "microns per pixel" in window.panel.message.text()
    assert window.panel.message.text().endswith("Enter them on the Slide tab.")
    window.panel.slide.mpp.setText("0,5")
    assert window.predict().tiling.slide.mpp_source == "given by the user"
    assert window.viewer.layers[0].scale.tolist() == [0.5, 0.5]


def test_hovering_reads_a_tile_and_the_gallery_flies_to_one(window, slide):
    window.open(slide)
    result, panel = window.predict(), window.panel
    window.settle()
    panel.gallery.tiles[0][0].click()
    x, y = result.tiling.xy_px[result.maps.attention.argmax()]
    assert window.viewer.scene.camera.center[1:] == pytest.approx(
        ((y + 111.5) / 2, (x + 111.5) / 2)
    )
    window.viewer.cursor.position = window.viewer.scene.camera.center[1:]
    assert (
        f"log10 attention {np.log10(result.maps.attention.max()):.2f}" in panel.maps.readout.text()
    )
    panel.maps.buttons["tmb"].click()
    window.settle()
    assert [caption.text() for caption in panel.gallery.captions] == [
        "Most attended",
        "For TMB-H",
        "Against TMB-H",
    ]
    assert panel.maps.color_bar.ticks[2].text() == "for TMB-H"
    panel.maps.buttons["tissue"].click()
    assert panel.maps.legend.isVisible()
    assert "Lymphocytes" in panel.maps.legend.text()


def test_a_region_is_rescored_from_the_cache(window, slide, encoded, tmp_path):
    window.open(slide)
    whole = window.predict()
    encoded.clear()
    window.session.regions.draw("Exclude", 0.5)
    window.viewer.layers["Exclude region"].add_rectangles(np.array([[0, 0], [1567, 4300]]))
    window.settle()
    assert window.session.result.tiling.xy_px[:, 1].min() == 1568
    (tmp_path / "a.geojson").write_text(json.dumps(mapping(shapely.box(0, 0, 2016, 9999))))
    window.session.import_region(tmp_path / "a.geojson")
    window.settle()
    assert window.session.result.tiling.xy_px[:, 0].max() == 1792
    assert "region" in window.panel.scores.notes.text()
    width_px = window.viewer.layers["Imported region"].edge_width
    window.viewer.scene.camera.zoom *= 4
    assert window.viewer.layers["Imported region"].edge_width == pytest.approx(width_px / 4)
    window.viewer.layers.remove("Imported region")
    window.settle()
    assert window.session.result.tiling.xy_px[:, 0].max() > 3000
    cut = window.session.result
    window.session.clear_region()
    assert (window.session.result.scores, encoded) == (whole.scores, [])
    for exported in (whole, cut):
        write_geojson(exported, tmp_path / "ours.geojson")
        window.session.import_region(tmp_path / "ours.geojson")
        window.settle()
        again = window.session.result
        assert (again.scores, again.notes) == (exported.scores, exported.notes)


def test_exports_never_overwrite_unasked(window, slide, tmp_path, monkeypatch):
    window.open(slide)
    window.predict()
    exports = window.panel.exports
    for path, clicked in (
        ("", exports.csv),
        ("", exports.csv),
        ("a.geojson", exports.qupath),
        ("a.html", exports.report),
    ):
        pick(monkeypatch, tmp_path / path)
        clicked.click()
        window.settle()
    assert {p.name for p in tmp_path.iterdir()} == {
        "drawn TIRA",
        "drawn TIRA (2)",
        "a.geojson",
        "a.html",
    }


def test_the_panel_fits_a_small_laptop(window, slide):
    window.open(slide)
    window.predict()
    window.viewer.window.resize(1366, 700)
    window.qtbot.wait(200)
    assert window.viewer.window.geometry()[2:] == (1366, 700)
    scroll = window.panel.findChild(QScrollArea)
    assert scroll.widget().width() <= scroll.viewport().width()
    assert not window.panel.maps.readout.visibleRegion().isEmpty()


def rows(page):
    items = [page.tree.topLevelItem(index) for index in range(page.tree.topLevelItemCount())]
    return [[item.text(column) for column in range(4)] for item in items]


def test_a_days_work(window, slide, scene, tmp_path, encoded, monkeypatch):
    (folder := tmp_path / "slides").mkdir()
    shutil.copy(slide, folder / "a.tiff")
    write_tiff(folder / "b.tif", scene[:1800])
    write_tiff(folder / "blank.tif", np.full_like(scene, 240))
    write_tiff(folder / "unscaled.tif", scene, None)
    (folder / "broken.svs").write_text("no")
    pick(monkeypatch, folder)
    window.panel.worklist.add_button.click()
    window.settle()
    listed = rows(window.panel.worklist)
    states = {
        "a": "done",
        "b": "done",
        "blank": "no score",
        "broken": "failed",
        "unscaled": "needs µm/px",
    }
    assert {row[0]: row[3] for row in listed} == states
    assert float(listed[0][1]) >= float(listed[1][1])

    window.panel.shut_down()
    window.viewer.window.remove_dock_widget(window.panel)
    window.dock()
    page = window.panel.worklist
    assert window.panel.model.recent.currentText() == "small"
    assert rows(page) == listed
    encoded.clear()
    page.tree.itemActivated.emit(page.tree.topLevelItem(0), 0)
    window.settle()
    assert window.panel.scores.cards["msi"].value.text() == f"MSI {listed[0][1]}"
    assert ("attention" in window.session.overlays.layers, encoded) == (True, [])

    pick(monkeypatch, tmp_path)
    page.export_button.click()
    window.settle()
    for name in ("scores.csv", "descriptors.csv"):
        assert sorted(read_csv(tmp_path / "TIRA worklist" / name)["slide"]) == sorted(states)
    write_tiff(folder / "b.tif", scene[1800:])
    page.refresh()
    window.settle()
    assert ["b", "", "", "waiting"] in rows(page)
    window.session.load_model("")
    window.settle()
    assert {row[3] for row in rows(page)} == {"waiting"}
    assert window.session.result is None


def test_the_slicing_thread_makes_no_qt_connection(window, slide, monkeypatch):
    """One that is dropped there can deadlock with the window."""
    window.open(slide)
    made, init = [], CallCallable.__init__
    monkeypatch.setattr(CallCallable, "__init__", lambda *a: made.append(a) or init(*a))
    slicer, layer = window.viewer._layer_slicer, window.viewer.layers[0]
    slicer._force_sync = False
    slicer.submit(layers=[layer], dims=window.viewer.dims)
    assert not layer.loaded
    window.wait(lambda: layer.loaded)
    assert not made


@pytest.mark.parametrize("name", ["_qt_viewer", "_layer_slicer", "_on_slice_ready", "ready"])
def test_a_napari_without_one_of_its_private_names_is_left_as_it_is(name, qapp):
    parts = {"ready": Mock(), "_on_slice_ready": Mock(), "findChild": lambda _: None}

    def having(*names):
        return SimpleNamespace(**{one: parts[one] for one in names if one != name})

    parts["events"], parts["_qt_viewer"] = having("ready"), having("_on_slice_ready", "findChild")
    parts["_layer_slicer"], parts["window"] = having("events"), having("_qt_viewer")
    relay_slices(having("window", "_layer_slicer"))
    assert not parts["ready"].mock_calls


def test_predict_during_a_worklist_run_takes_its_turn_on_the_device(
    window, slide, scene, tmp_path, gate, monkeypatch
):
    """The processor stands in for MPS, which aborts the process if two threads are in it."""
    guard, uses = threading.RLock(), []
    monkeypatch.setitem(devices._GUARDS, "cpu", guard)

    def watch(owner, name):
        use = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given: uses.append((name, guard._is_owned())) or use(*given)
        )

    for watched in ((TileNetwork, "to"), (TileNetwork, "forward"), (runtime, "at_precision")):
        watch(*watched)
    runtime._loaded.cache_clear()
    window.open(write_tiff(tmp_path / "open.tif", scene[:1800]))
    (folder := tmp_path / "listed").mkdir()
    shutil.copy(slide, folder)
    pick(monkeypatch, folder)
    window.panel.worklist.add_button.click()
    window.wait(lambda: ("forward", True) in uses)
    window.panel.predict_button.click()
    gate.set()
    window.settle()
    assert [row[3] for row in rows(window.panel.worklist)] == ["done", "done"]
    assert set(uses) == {("to", True), ("forward", True), ("at_precision", True)}


def test_slide_after_slide_leaves_nothing_behind(window, slide, tmp_path):
    earlier = []
    for number in range(4):
        window.open(Path(shutil.copy(slide, tmp_path / f"{number}.tiff")))
        held = (window.predict(), window.session.opened.slide, *window.viewer.layers)
        earlier.append([weakref.ref(one) for one in held])
    gc.collect()
    assert not [one() for references in earlier[:2] for one in references if one() is not None]


def test_a_slide_replaced_while_it_is_open_is_opened_again(window, scene, tmp_path):
    window.open(path := write_tiff(tmp_path / "a.tif", scene))
    write_tiff(tmp_path / "new.tif", scene[:1800]).replace(path)
    assert window.predict().tiling.slide.grid.height_px == 1800
    assert window.viewer.layers[0].data[0].shape[0] == 1800


def test_closing_the_panel_ends_its_work_and_leaves_the_viewer_usable(window, slide, gate, encoded):
    window.open(slide)
    window.panel.predict_button.click()
    window.wait(lambda: window.session.result)
    (thread,), total = window.session.predicting._threads, window.session.result.tiling.total
    window.viewer.window.remove_dock_widget(window.panel)
    window.panel.deleteLater()
    window.qtbot.wait(200)
    gate.set()
    thread.join(60)
    assert sum(encoded) < total
    window.viewer.scene.camera.zoom *= 4
    window.viewer.layers.clear()
    window.dock()
    gc.collect()

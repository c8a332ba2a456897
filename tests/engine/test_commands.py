import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import STAND_IN, read_csv, tira, write_tiff
from PIL import Image

import tira_engine
from tira_engine import predict, read_bag
from tira_engine.core.tissue import DEFAULT_TISSUES
from tira_engine.topology.names import DESCRIPTORS

CODES = DEFAULT_TISSUES.codes


def test_predict_writes_the_promised_files_with_the_apis_numbers(slide, model_dir, tmp_path):
    assert tira("predict", slide, "--out", tmp_path, "--model", model_dir).exit_code == 0
    result = predict(slide, model_dir)
    scores, descriptors = read_csv(tmp_path / "scores.csv"), read_csv(tmp_path / "descriptors.csv")
    tiles = read_csv(tmp_path / "drawn" / "tiles.csv")
    promised = [
        "slide",
        "status",
        "msi",
        "tmb",
        "msi_sd",
        "tmb_sd",
        "tiles",
        "tiles_total",
        "notes",
    ]
    assert list(scores)[:9] == promised
    assert list(descriptors)[:21] == [
        "slide",
        *DESCRIPTORS,
        "interface_fraction",
        "interface_enrichment",
    ]
    assert list(tiles)[:15] == [
        "x",
        "y",
        "size",
        "tissue",
        *(f"p_{c}" for c in CODES),
        "attention",
        "interface",
    ]
    assert scores.loc[0, "msi"] == pytest.approx(result.scores["msi"].probability)
    assert scores.loc[0, "tmb_sd"] == pytest.approx(np.std(result.scores["tmb"].folds))
    assert np.array_equal(tiles[["x", "y"]], result.tiling.xy_px)
    assert tiles["attention"].to_numpy() == pytest.approx(result.maps.attention)
    assert {"qupath.geojson", "report.html"} < {
        path.name for path in (tmp_path / "drawn").iterdir()
    }


@pytest.mark.parametrize("limit", [(), ("--max-tiles", 100)], ids=["whole", "partial"])
def test_describe_gives_predicts_descriptors(slide, model_dir, tmp_path, limit):
    tira("predict", slide, "--out", tmp_path, "--model", model_dir, *limit)
    assert (
        tira("describe", tmp_path / "drawn" / "tiles.csv", "--out", tmp_path / "d.csv").exit_code
        == 0
    )
    ours, theirs = (
        read_csv(tmp_path / name).iloc[0].to_dict() for name in ("d.csv", "descriptors.csv")
    )
    assert ours.pop("slide") == theirs.pop("slide")
    if limit:
        theirs["tiles_total"] = np.nan  # A sample's table does not say how many there were.
    assert ours == pytest.approx(theirs, rel=1e-5, nan_ok=True)
    assert (np.isnan(ours["immune_mixing"]), ours["partial"]) == (bool(limit), bool(limit))


def test_describe_needs_only_positions_and_probabilities_and_checks_them(tmp_path):
    header = "X;Y;" + ";".join(f"p_{code}" for code in reversed(CODES))
    rows = ["0;0;0,25;0;0;0;0;0,75;0;0;0", "224;0;1;0;0;0;0;0;0;0;0"]
    tables = {"good": rows, "twice": rows * 2, "percent": ["0;0;25;0;0;0;0;75;0;0;0"]}
    for name, lines in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *lines]))
    done = tira(
        "describe", *(tmp_path / f"{name}.csv" for name in tables), "--out", tmp_path / "d.csv"
    )
    assert done.exit_code == 1
    assert "line 4 repeats" in done.output
    assert "sum to 1" in done.output
    (row,) = read_csv(tmp_path / "d.csv").itertuples()
    assert (row.slide, row.mean_lymphocyte_confidence, row.interface_fraction) == (
        "good",
        0.375,
        0.5,
    )
    assert np.isnan(row.interface_enrichment)


def test_a_bad_slide_fails_alone_and_like_names_are_kept_apart(slide, scene, model_dir, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
    shutil.copy(slide, tmp_path / "a" / "=срез [1].v2.tiff")
    write_tiff(tmp_path / "b" / "=срез [1].v2.tif", np.full_like(scene, 240))
    write_tiff(tmp_path / "b" / "unscaled.tif", scene, None)
    shutil.copy(slide, odd := tmp_path / "...tiff")
    inputs = (tmp_path / "a", tmp_path / "b", odd, tmp_path / "absent.svs")
    done = tira("predict", *inputs, "--out", tmp_path / "out", "--model", model_dir)
    assert done.exit_code == 1
    scores = read_csv(tmp_path / "out" / "scores.csv")
    assert scores["slide"].tolist()[:2] == ["'=срез [1].v2", "'=срез [1].v2 (2)"]
    assert scores["status"].tolist() == ["ok", "not_assessable", "failed", "ok", "failed"]
    assert scores["msi"].notna().tolist() == (scores["status"] == "ok").tolist()
    assert scores.loc[2, "reason"] == "unknown_resolution"
    assert "--mpp. Do that in a run of this input alone" in done.output
    assert (
        len(list(tmp_path.rglob("tiles.csv"))) == len(list(tmp_path.glob("out/*/tiles.csv"))) == 3
    )


@pytest.mark.parametrize(
    "call",
    [
        ("predict",),
        ("predict", "a.svs", "--out", "o", "--mpp", "0"),
        ("predict", "a.svs", "--out", "o", "--mpp", "nan"),
        ("predict", "a.svs", "--out", "o", "--max-tiles", "0"),
        ("predict", "a.svs", "--out", "o", "--precision", "rough"),
        ("embed", "a.svs", "--out", "o", "--encoder", "unknown"),
    ],
)
def test_a_wrong_call_ends_with_status_2(call):
    assert tira(*call).exit_code == 2


def test_tile_folders_are_bags_without_positions(scene, model_dir, tmp_path):
    for patient, side in (("p1", 224), ("p2", 150)):
        (tmp_path / "in" / patient).mkdir(parents=True)
        for x in range(1300, 2100, 160):
            Image.fromarray(scene[1400 : 1400 + side, x : x + side]).save(
                tmp_path / "in" / patient / f"{x}.jpg"
            )
    call = ("predict", tmp_path / "in", "--tile-folders", "--out", tmp_path, "--model", model_dir)
    assert "150 x 150 px" in tira(*call).output
    assert read_csv(tmp_path / "scores.csv")["status"].tolist() == ["ok", "failed"]
    tiles = read_csv(tmp_path / "p1" / "tiles.csv")
    assert tiles["x"].isna().all()
    assert tiles["file"][0] == "1300.jpg"
    embed = (
        "embed",
        tmp_path / "in",
        "--tile-folders",
        "--encoder",
        STAND_IN,
        "--mpp",
        0.5,
        "--augment",
        3,
    )
    for out in "fg":
        assert tira(*embed, "--out", tmp_path / out).exit_code == 0
    one, again = (read_bag(tmp_path / out / "p2.h5").views for out in "fg")
    assert one.shape == (3, 5, 48)
    assert np.array_equal(one, again)


def test_without_a_terminal_progress_comes_as_lines(slide, model_dir, tmp_path, monkeypatch):
    monkeypatch.setattr("tira_engine.cli.console._LOG_EVERY_S", 0)
    done = tira("predict", slide, "--out", tmp_path, "--model", model_dir, "--max-tiles", 150)
    assert "] Embedding tiles: 140 of 150" in done.output
    assert "[MSI 0." in done.output


def test_the_cache_can_be_cleared(slide, model_dir, encoded):
    count = predict(slide, model_dir).tiling.count
    assert "0.00 of 10 GB" in tira("cache", "--clear").output
    predict(slide, model_dir)
    assert sum(encoded) == 2 * count


def modules_after(program):
    report = "; import sys; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program + report], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_the_engine_imports_neither_qt_nor_napari():
    program = (
        "import pkgutil, importlib, tira_engine as t; "
        "found = pkgutil.walk_packages(t.__path__, 'tira_engine.'); "
        "[importlib.import_module(module.name) for module in found]"
    )
    assert not modules_after(program) & {"napari", "napari_tira", "qtpy", "PySide6", "PyQt6"}
    assert all(getattr(tira_engine, name) for name in tira_engine.__all__)


def test_help_and_the_panel_start_without_torch():
    assert not modules_after("import napari_tira.cli") & {"torch", "numpy", "napari"}
    assert "torch" not in modules_after("import napari_tira.widgets.panel")


def test_a_device_that_does_not_work_ends_the_run_before_any_slide(slide, model_dir, tmp_path):
    call = ("predict", slide, "--model", model_dir, "--out", tmp_path / "out", "--device")
    assert tira(*call, "gpu").exit_code == 2
    assert tira(*call, "cpu", "--scheduler", tmp_path / "s.json").exit_code == 2
    assert "cuda:99 does not work" in tira(*call, "cuda:99").output
    assert not (tmp_path / "out").exists()
    assert tira(*call, "cpu", "--max-tiles", 4).exit_code == 0


def test_tiles_are_listed_in_the_files_own_pixels(scene, model_dir, tmp_path):
    wide = scene[1000:2200, 1400:2600].repeat(2, axis=1)
    path = write_tiff(tmp_path / "a.tif", wide, None, resolution=(4e4, 2e4), resolutionunit=3)
    tira("predict", path, "--out", tmp_path, "--model", model_dir)
    tiles = read_csv(tmp_path / "a" / "tiles.csv")
    assert (set(tiles["x"] % 448), set(tiles["size"]), set(tiles["height"])) == ({0}, {448}, {224})
    tira("describe", tmp_path / "a" / "tiles.csv", "--out", tmp_path / "d.csv")
    ours, theirs = (read_csv(tmp_path / name).iloc[0, 1:] for name in ("d.csv", "descriptors.csv"))
    assert ours.tolist() == pytest.approx(theirs.tolist(), rel=1e-5, nan_ok=True)

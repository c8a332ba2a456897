import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import read_csv, tira
from PIL import Image

from napari_tira.demo import synthetic
from tira_engine.models.card import STARTER_DIR


def test_without_a_display_the_demo_writes_results_and_a_picture(scene, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_tira.cli.window_obstacle", lambda: "There is no display.")
    monkeypatch.setattr(synthetic, "draw_slide", lambda *_, **__: scene)
    done = tira("demo", "--out", tmp_path)
    assert done.exit_code == 0, done.output
    assert "synthetic" in done.output.splitlines()[0]
    assert str(tmp_path / "overlays.png") in done.output
    with Image.open(tmp_path / "overlays.png") as picture:
        assert picture.width > 3 * picture.height
    row = read_csv(tmp_path / "scores.csv").iloc[0]
    assert (row["status"], row["outlined"]) == ("ok", 1)
    drawn_mm2 = np.mean(synthetic.layout(*scene.shape[1::-1]) == synthetic.TUMOR) * 2.15 * 1.75
    assert row["tumor_mm2"] == pytest.approx(drawn_mm2, rel=0.15)
    assert "no display" in tira("view").output


def test_the_starter_model_is_small_and_doctor_finds_everything():
    assert sum(path.stat().st_size for path in STARTER_DIR.iterdir()) < 15e6
    done = tira("doctor")
    assert done.exit_code == 0, done.output
    assert "run_tira.groovy" in done.output


def test_the_demo_predicts_in_a_window_of_its_own_process_and_closes_cleanly(slide, tmp_path):
    """Only a new process loads OpenGL before torch, as the user's does."""
    program = """
import sys, napari
from napari_tira.cli import app
from napari_tira.widgets.exporting import ExportButtons
ExportButtons._done = lambda *_: napari.current_viewer().close()
app()"""
    slide = shutil.copy(slide, tmp_path / "synthetic-slide.tiff")
    command = [sys.executable, "-c", program, "demo", slide, "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert read_csv(tmp_path / "scores.csv").loc[0, "status"] == "ok"

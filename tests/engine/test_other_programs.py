"""The QuPath script under Groovy, and the report in a browser."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import shapely
from shapely.geometry import mapping, shape

from tira_engine import Note, predict
from tira_engine.export.report import write_report

HERE = Path(__file__).parent


def program(name):
    if not shutil.which(name) and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    return name


def run_script(slide, size, selection, temporary):
    script = HERE.parents[1] / "resources" / "qupath" / "run_tira.groovy"
    command = [program("groovy"), HERE / "qupath_stand_in.groovy", script, slide, *size, selection]
    variables = {
        "TIRA_COMMAND": str(Path(sys.executable).with_name("tira")),
        "JAVA_OPTS": f"-Djava.io.tmpdir={temporary}",
    }
    return subprocess.run(
        list(map(str, command)), env=os.environ | variables, capture_output=True, text=True
    )


def test_the_script_scores_the_selection_and_loads_the_result(slide, scene, tmp_path):
    awkward = shutil.copy(slide, tmp_path / "a b; $(echo) 'c' & d.tiff")
    area = shapely.box(2464, 1792, 3360, 2464)
    (tmp_path / "selection.json").write_text(json.dumps(mapping(area)))
    done = run_script(awkward, scene.shape[1::-1], tmp_path / "selection.json", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    features = json.loads(Path(re.search("IMPORTED (.*)", done.stdout)[1]).read_text())["features"]
    tiles = [shape(f["geometry"]) for f in features if f["properties"]["objectType"] == "tile"]
    assert shapely.union_all(tiles).equals(area)


def test_the_script_loads_nothing_when_qupath_shows_another_frame(slide, scene, tmp_path):
    done = run_script(slide, scene.shape[:2], "", tmp_path)
    assert done.returncode != 0
    assert "QuPath shows" in done.stdout
    assert "IMPORTED" not in done.stdout


def test_the_report_prints_on_one_page(slide, model, tmp_path):
    result = predict(slide, model)
    notes = (
        Note("a", "A remark on quality that is about as long as the longest can ever be, too."),
    ) * 8
    write_report(replace(result, notes=notes), tmp_path / "a.html")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", *offline]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    files = [f"--user-data-dir={tmp_path / 'profile'}", f"--print-to-pdf={tmp_path / 'a.pdf'}"]
    page = (tmp_path / "a.html").as_uri()
    subprocess.run([program("chromium"), *flags, *files, page], check=True, capture_output=True)
    printed = (tmp_path / "a.pdf").read_bytes()
    assert len(re.findall(rb"/Type /Page\b", printed)) == 1
    assert printed.count(b"/Subtype /Image") >= 4

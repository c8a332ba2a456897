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
from tira_engine.prediction.result_file import read_result

HERE = Path(__file__).parent


def program(name):
    if not shutil.which(name) and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    return name


def run_script(images, temporary, tira=None, **variables):
    """What the script prints when it is run on each of the images in turn."""
    script = HERE.parents[1] / "resources" / "qupath" / "run_tira.groovy"
    (listed := temporary / "images.json").write_text(json.dumps(images, default=str))
    variables |= {
        "TIRA_COMMAND": str(tira or Path(sys.executable).with_name("tira")),
        "JAVA_OPTS": f"-Djava.io.tmpdir={temporary}",
    }
    command = [program("groovy"), HERE / "qupath_stand_in.groovy", script, listed]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def annotation(area, kind=None, **properties):
    properties |= {"classification": kind} if kind else {}
    return {"type": "Feature", "geometry": mapping(area), "properties": properties}


def test_the_script_scores_the_selection_and_loads_the_result(slide, scene, tmp_path):
    awkward = shutil.copy(slide, tmp_path / "a b; $(echo) 'c' & d.tiff")
    area, tumor = shapely.box(2464, 1792, 3360, 2464), shapely.box(2464, 1792, 2912, 2464)
    selected = [annotation(area), annotation(tumor, "Tumor")]
    images = [{"slide": awkward, "size": scene.shape[1::-1], "selected": selected}]
    imported = Path(re.search("IMPORTED (.*)", run_script(images, tmp_path, TIRA_ORGAN="other"))[1])
    features = json.loads(imported.read_text())["features"]
    tiles = [f for f in features if f["properties"]["objectType"] == "tile"]
    pooled = [f for f in tiles if f["properties"]["measurements"]["pooled"]]
    assert shapely.union_all([shape(f["geometry"]) for f in tiles]).equals(area)
    assert shapely.union_all([shape(f["geometry"]) for f in pooled]).equals(tumor)
    assert read_result(imported.with_name("result.h5")).organ == "other"


def test_the_script_passes_on_only_what_holds_for_the_file_itself(tmp_path):
    """The program is a stand-in here, which prints its arguments and fails."""
    (echo := tmp_path / "echo").write_text('#!/bin/sh\necho "RAN $*"\nexit 1\n')
    echo.chmod(0o755)
    box, series = shapely.box(0, 0, 9, 9), "BioFormatsImageServer: file:/a.czi[--series, {}]"
    ours = annotation(box, "Tumor", name="TIRA: Tumor", isLocked=True)
    transformed = [
        *("OpenSlide (Rotate 180)", "Generated pyramid (Bio-Formats (Rotate 180))"),
        *("OpenSlide (ICC profile) (Flip HORIZONTAL)", "Bio-Formats [reorder BGR]"),
        *("Affine transform server", "Cropped image server", "One of a later release"),
    ]
    cases = [
        *(({"type": kind}, "REFUSED QuPath shows a transformed image") for kind in transformed),
        ({"type": "Bio-Formats", "id": series.format(2)}, "REFUSED This is one of several"),
        ({"type": "Generated pyramid (Bio-Formats)", "id": series.format(0)}, r"RAN.* 0\.5$"),
        ({"type": "OpenSlide (ICC profile)", "mpp": [0.25, 0.5]}, "RAN.* --qupath-size 9 9$"),
        ({"selected": [ours, annotation(box, "Tumor: Fold*")]}, r"RAN.* --region \S+$"),
        ({"selected": [annotation(box, "Tumour: invasive")]}, r"RAN.* --tumor \S+$"),
    ]
    images = [{"slide": "a.svs", "size": [9, 9]} | image for image, _ in cases]
    lines = run_script(images, tmp_path, echo).splitlines()
    said = [line for line in lines if not line.startswith("REFUSED TIRA could not score")]
    for line, (_, expected) in zip(said, cases, strict=True):
        assert re.match(expected, line)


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

"""The docs' Python examples run as written, and the docs name only what exists."""

import ast
import json
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import typer
from helpers import STAND_IN, lattice, read_csv, write_h5
from PIL import Image
from shapely import box

import tira_engine
from napari_tira.cli import app
from tira_engine.encoders import spellings
from tira_engine.encoders.registry import DEFAULT_ENCODER, ENCODERS

ROOT = Path(__file__).parents[2]
PAGES = {
    path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
QUICK = {"folds": 2, "stage1_epochs": 2, "epochs": 4, "patience": 0}
STUDY = f"""
methods = ["abmil"]
ablations = []
training = {{ folds = 2, epochs = 1 }}
encoders.{STAND_IN} = {{}}
cohorts.ours = {{ features = "features", labels = "msi.csv" }}
sources.ours = {{ cohorts = ["ours"], targets = [] }}
"""


def examples_in(text):
    """Each Python block, with the heading that it stands under."""
    found, heading = [], ""
    for title, language, code in re.findall(r"(?ms)^#+ ([^\n]+)|^ *```(\w*)\n(.*?)^ *```", text):
        heading = title or heading
        if language in ("python", "py", "pycon"):
            found.append((heading, code))
    return found


class Notebook:
    """Runs a page's examples in order, with shared variables, as a reader would."""

    def __init__(self, page, capsys):
        self.left, self.variables, self.capsys = examples_in(PAGES[page]), {}, capsys

    def run(self, heading):
        """Runs the next example, which must be under this heading, and returns what it printed."""
        title, code = self.left.pop(0)
        assert title == heading
        exec(compile(code, f"<{heading}>", "exec"), self.variables)
        return self.capsys.readouterr().out

    def __getitem__(self, name):
        return self.variables[name]


@pytest.fixture
def notebook(capsys):
    """Opens a page. The test fails unless it runs all of that page's examples."""
    opened = []

    def open_page(page):
        opened.append(Notebook(page, capsys))
        return opened[-1]

    yield open_page
    assert [heading for page in opened for heading, _ in page.left] == []


@pytest.fixture
def readers_folder(tmp_path, monkeypatch, slide, encoder, model_dir):
    """A working folder with `my.svs`. Tiny stand-ins are the starter and its encoder."""
    for module in ("models.card", "models.folder", "training.data"):
        monkeypatch.setattr(f"tira_engine.{module}.STARTER_DIR", model_dir)
    monkeypatch.setitem(spellings._OTHER_NAMES, STAND_IN, (DEFAULT_ENCODER,))
    monkeypatch.setattr(spellings, "ENCODERS", {STAND_IN: encoder, "uni2": ENCODERS["uni2"]})
    monkeypatch.chdir(tmp_path)
    shutil.copy(slide, "my.svs")


@pytest.fixture
def study_files(readers_folder, slide_bag, cohort_dir):
    """The other files that python.md names."""
    for folder in ("slides", "features", "external"):
        Path(folder).mkdir()
    shutil.copy("my.svs", "slides/good.svs")
    Path("slides/broken.svs").write_bytes(b"not a slide")
    for name, shape in {
        "region": box(0, 0, 2500, 3500),
        "tumor": box(900, 900, 2000, 2000),
    }.items():
        Path(f"{name}.geojson").write_text(json.dumps(shape.__geo_interface__))

    np.save("features.npy", slide_bag.features.astype(np.float64))
    np.save("coords.npy", slide_bag.tiling.xy_px)
    write_h5("clam.h5", features=np.ones((4, 1536), np.float32), coords=lattice(4))

    for number, file in enumerate(sorted(cohort_dir.glob("*.h5"))):
        shutil.copy(file, "features" if number < 28 else "external")
    table = pd.read_csv(cohort_dir / "labels.csv")
    table[["patient", "msi"]].to_csv("msi.csv", index=False)
    table["braf_mutated"] = (table["braf"] == 1).astype("boolean").mask(table["patient"] == "P01")
    table[["patient", "braf_mutated"]].to_csv("clinical.csv", index=False)
    Path("study.toml").write_text(STUDY)


def is_drawn(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("L")).std() > 10


def test_every_page_with_python_has_a_test_here():
    with_python = {name for name, text in PAGES.items() if examples_in(text)}
    assert with_python == {"README.md", "python.md", "clusters.md"}


def test_the_readme_scores_a_slide(notebook, readers_folder):
    page = notebook("README.md")
    printed = page.run("Use")
    assert f"msi {page['result'].scores['msi'].probability}" in printed


def test_the_python_page_goes_from_a_slide_to_a_study(notebook, study_files, monkeypatch):
    monkeypatch.setattr(tira_engine, "TrainSettings", partial(tira_engine.TrainSettings, **QUICK))
    page = notebook("python.md")

    printed = page.run("Score a slide")
    result = page["result"]
    msi = result.scores["msi"].probability
    assert f"msi {msi}" in printed

    page.run("Look at the tiles")
    assert list(page["tiles"]) == list(read_csv("out/my/tiles.csv"))
    assert set(page["most_telling"]["tissue"]) == {"TUM"}
    assert read_csv("out/patients.csv")["patient"].tolist() == ["P1"]
    assert is_drawn("my.png")

    assert page.run("Choose what is scored")
    assert 0 < page["part"].tiling.count < result.tiling.count
    assert page["outlined"].is_outlined
    assert page["outlined"].maps.pooled.sum() == 25

    assert "broken unreadable" in page.run("Many slides")
    assert tira_engine.predict("features/good.h5").scores["msi"].probability == pytest.approx(msi)

    assert "case-1" in page.run("Features that you already have")
    from_arrays = tira_engine.score_bag(page["mine"])
    assert from_arrays.scores["msi"].probability == pytest.approx(msi, abs=0.01)
    assert page["theirs"].recipe.encoder == "uni2"

    printed = page.run("Read the labels")
    assert "27 patients" in printed
    assert "10 BRAF-positive" in printed

    page.run("Train")
    assert list(page["braf"].card.tasks) == ["BRAF"]
    assert is_drawn("learning.png")

    assert "auprc" in page.run("Evaluate and plot")
    auroc = page["tables"]["metrics"].query("metric == 'auroc'").set_index("model")
    assert auroc["patients"].to_dict() == {"held out": 27, "external": 12}
    assert auroc.loc["held out", "value"] == pytest.approx(page["braf"].card.tasks["BRAF"].auroc)
    assert auroc.loc["external", "value"] > 0.8
    assert is_drawn("braf.png")

    assert page.run("Compare methods and encoders")
    assert "ABMIL" in page["report"].read_text("utf-8")


def test_the_slurm_example_hands_its_scheduler_to_a_valid_command(notebook, monkeypatch):
    jobqueue, run = MagicMock(), MagicMock()
    jobqueue.SLURMCluster().__enter__().scheduler_address = "scheduler.json"
    monkeypatch.setitem(sys.modules, "dask_jobqueue", jobqueue)
    monkeypatch.setattr(subprocess, "run", run)
    notebook("clusters.md").run("SLURM")
    _, name, *arguments = run.call_args.args[0]
    parsed = typer.main.get_command(app).commands[name].make_context(name, arguments)
    assert parsed.params["scheduler"] == "scheduler.json"


def test_the_api_reference_lists_every_public_name_once():
    listed = re.findall(r"(?m)^::: tira_engine\.(\w+)$", PAGES["api.md"])
    assert sorted(listed) == sorted([*tira_engine.__all__, "frontend"])


def test_the_commands_in_the_docs_have_the_options_that_they_are_given():
    commands = typer.main.get_command(app).commands
    lines = re.findall(r"(?m)(?:^|`)tira ([a-z-]+)([^`#\n]*)", "\n".join(PAGES.values()))
    assert {name for name, _ in lines} == set(commands)
    for name, rest in lines:
        known = {o for one in commands[name].params for o in (*one.opts, *one.secondary_opts)}
        assert set(re.findall(r"--[a-z][\w-]*", rest)) <= known | {"--help"}, name + rest


def test_troubleshooting_quotes_real_codes_and_messages():
    strings = {
        node.value
        for path in ROOT.glob("src/**/*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }
    page, source = PAGES["troubleshooting.md"], "\n".join(strings)
    codes, quotes = re.findall(r"`([a-z]+_[a-z_]+)`", page), re.findall(r'(?<= )"(\w.+?)"', page)
    assert "no_tumor" in codes
    assert "There is no display" in quotes
    assert [code for code in codes if code not in strings] == []
    assert [words for words in quotes if words not in source] == []

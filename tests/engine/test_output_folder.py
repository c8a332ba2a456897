"""One output folder over several runs: nothing is lost, and nothing stale passes for new."""

import errno
import io
import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import STAND_IN, read_csv, tira, write_tiff
from rich.console import Console

from tira_engine import batch
from tira_engine.cli import console
from tira_engine.export import folder as export_folder


@pytest.fixture
def write(scene, tmp_path):
    def write(name, x=1400):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        return write_tiff(tmp_path / name, scene[1000:2200, x : x + 1200])

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(model_dir, out):
    return lambda *more: tira("predict", *more, "--model", model_dir, "--out", out)


def listed(out, table="scores.csv"):
    return read_csv(out / table)["slide"].tolist()


def test_the_tables_keep_the_slides_of_earlier_runs(write, run, out):
    run(write("007.tif"))
    first = (out / "scores.csv").read_text().splitlines()[1]
    shutil.copytree(out / "007", out / "a copy")
    assert "also list 1 from other runs." in run(write("b.tif", 900)).output
    assert listed(out) == listed(out, "descriptors.csv") == ["b", "007"]
    assert (out / "scores.csv").read_text().splitlines()[2] == first
    shutil.rmtree(out / "007")
    run(out.parent / "b.tif")
    assert listed(out) == ["b"]


def test_a_slide_that_another_run_adds_meanwhile_is_listed(write, run, out, monkeypatch):
    run(write("a.tif"))
    waiting, write_rows = (out / "a").rename(out.parent / "a"), export_folder.write_rows

    def overtaken(rows, path):
        write_rows(rows, path)
        if waiting.exists():
            waiting.rename(out / "a")

    monkeypatch.setattr(export_folder, "write_rows", overtaken)
    run(write("b.tif"))
    assert listed(out) == ["b", "a"]


def test_a_result_that_no_longer_holds_is_set_aside_and_not_listed(write, run, out):
    run(path := write("a.tif"))
    report = (out / "a" / "report.html").read_bytes()
    path.unlink()
    assert run(path).exit_code == 1
    assert (out / "a" / "report.html").read_bytes() == report, "it was only out of reach"
    path.write_text("another file")
    assert run(path).exit_code == 1
    assert [entry.name for entry in (out / "a").iterdir()] == ["earlier"]
    assert (out / "a" / "earlier" / "report.html").read_bytes() == report
    run(write("b.tif"))
    assert listed(out) == ["b"]
    assert run(write("a.tif", 900)).exit_code == 0
    assert not (out / "a" / "earlier").exists()


@pytest.mark.parametrize("command", ["predict", "embed"])
def test_a_namesake_never_replaces_another_slides_output(write, run, out, command):
    if command == "embed":

        def run(path):
            return tira("embed", path, "--encoder", STAND_IN, "--out", out)

    first, namesake = write("monday/1.tif"), write("tuesday/1.tif", 900)
    run(first)
    before = {path: path.read_bytes() for path in out.rglob("*.*")}
    refused = run(namesake)
    assert (refused.exit_code, "another slide" in refused.output) == (1, True)
    assert {path: path.read_bytes() for path in out.rglob("*.*")} == before
    assert run(write("tuesday/1.tif")).exit_code == 0, "a copy is the same slide"


def test_a_table_that_a_spreadsheet_locks_does_not_end_the_run(write, run, out, monkeypatch):
    replace = Path.replace

    def locked(draft, path):
        if path.name == "scores.csv":
            raise PermissionError(errno.EACCES, "Access is denied", str(draft), None, str(path))
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", locked)
    monkeypatch.setattr(batch, "_SUMMARY_EVERY_S", 0)
    done = run(write("a.tif"), write("b.tif"))
    assert done.exit_code == 1
    assert f"{out / 'scores.csv'}. Check its permissions, and that no other program" in done.output
    assert sorted(entry.name for entry in out.iterdir()) == ["a", "b"]


def test_a_name_that_the_console_cannot_show_does_not_end_the_run(write, run, out, monkeypatch):
    piped = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(console, "_out", Console(file=piped))
    assert run(write("結腸.tif"), write("b.tif")).exit_code == 0
    assert listed(out) == ["結腸", "b"]


@pytest.mark.skipif(sys.platform != "linux", reason="others refuse such a name")
def test_a_name_in_an_old_encoding_is_scored(write, run, out):
    path = write("a.tif").rename(out.parent / os.fsdecode(b"M\xfcller.tif"))
    for _ in range(2):
        assert run(path).exit_code == 0
    assert listed(out) == ["M\ufffdller"]

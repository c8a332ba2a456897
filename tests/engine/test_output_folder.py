"""One output folder over several runs: nothing is lost, and nothing stale passes for new."""

import errno
import io
import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest
import tifffile
from helpers import STAND_IN, read_csv, tira, unpacked, write_tiff
from rich.console import Console

from tira_engine import EmbedOptions, TiraError, predict, read_bag, read_result, write_outputs
from tira_engine.cli import console
from tira_engine.runs import predicting as batch
from tira_engine.storage.files import cache_dir
from tira_engine.storage.places import without_folders


@pytest.fixture
def write(scene, tmp_path):
    def write(name, x=1400):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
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


def test_the_tables_have_the_tasks_of_every_result(write, run, out, braf_model_dir):
    def run_braf(*inputs):
        return tira("predict", *inputs, "--model", braf_model_dir, "--out", out)

    run_braf(write("a.tif"), out.parent / "missing.tif")
    assert list(read_csv(out / "scores.csv"))[:5] == ["slide", "status", "BRAF", "BRAF_sd", "tiles"]
    # Without the record of what we wrote, the table must be recognized by its columns.
    shutil.rmtree(out / ".tira")
    assert run(write("b.tif", 900)).exit_code == 0
    scores = read_csv(out / "scores.csv").set_index("slide")[["msi", "tmb", "BRAF"]].notna()
    assert scores.loc[["a", "b"]].to_numpy().tolist() == [[0, 0, 1], [1, 1, 0]]
    shutil.rmtree(out / ".tira")
    shutil.rmtree(out / "a")
    assert "in the way" in run_braf(out.parent / "b.tif").output, "it holds a's only score"


def row(out, name):
    return read_csv(out / "scores.csv").set_index("slide").loc[name]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def embed(encoder, out):
    return lambda *more: tira("embed", *more, "--encoder", STAND_IN, "--out", out)


def test_a_result_stands_until_its_slide_is_known_to_have_changed(write, run, out):
    run(path := write("a.tif"))
    before = contents(out / "a")
    path.unlink()
    assert run(path).exit_code == 1
    assert (contents(out / "a"), row(out, "a")["status"]) == (before, "ok"), "only out of reach"
    path.write_text("another file")
    assert run(path).exit_code == 1
    assert [entry.name for entry in (out / "a").iterdir()] == ["earlier"]
    run(write("b.tif"), out.parent / "typo.tif")
    run(out.parent / "b.tif")
    assert (listed(out), row(out, "a")["reason"]) == (["b", "a"], "unreadable")
    assert run(write("a.tif", 900)).exit_code == 0
    assert row(out, "a")["status"] == "ok"
    assert set(contents(out / "a" / "earlier").values()) == set(before.values())


@pytest.mark.parametrize("kind", ["slides", "unplugged", "features", "tiles"])
def test_a_namesake_gets_a_folder_of_its_own(write, run, out, cohort_dir, tmp_path, kind):
    paths = [write("monday/1/1.tif"), write("tuesday/1/1.tif", 900)]
    more = ["--tile-folders", "--mpp", 0.5, "--min-tumor-mm2", 0] if kind == "tiles" else []
    for number, path in enumerate(paths):
        if kind == "features":
            paths[number] = shutil.copy(cohort_dir / f"P0{number}.h5", path.with_suffix(".h5"))
        elif kind == "tiles":
            write_tiff(path, tifffile.imread(path)[:448, :448], None, tile=None)
            paths[number] = path.parent
    run(paths[0], *more)
    before = contents(out / "1")
    if kind == "unplugged":
        shutil.rmtree(tmp_path / "monday")
    for _ in range(2):
        assert f"{paths[1]} is called 1 (2)" in run(paths[1], *more).output
    assert (listed(out), contents(out / "1")) == (["1 (2)", "1"], before)


def test_a_moved_slide_keeps_its_folder_and_copies_each_keep_theirs(write, run, out):
    run(write("a/1.tif"))
    run(write("b/1.tif"))
    assert listed(out) == ["1"]
    run(write("c/1.tif"), out.parent / "b")
    assert listed(out) == ["1 (2)", "1"]


def test_of_two_runs_at_once_each_keeps_its_namesake(write, run, out, monkeypatch):
    others = [write("tuesday/1.tif", 900)]

    def overtaken(*arguments, **options):
        if others:
            run(others.pop())
        return predict(*arguments, **options)

    monkeypatch.setattr(batch, "predict", overtaken)
    run(write("monday/1.tif"))
    sources = [read_result(out / name / "result.h5").source for name in ("1", "1 (2)")]
    assert [Path(source).parent.name for source in sources] == ["tuesday", "monday"]
    assert sorted(listed(out)) == ["1", "1 (2)"]


def test_embed_loses_neither_a_namesake_nor_a_fuller_file_nor_the_users(write, embed, out):
    embed(first := write("monday/1.tif"))
    (out / "2.h5").write_text("mine")
    before = contents(out)
    assert "more fully" in embed(first, "--max-tiles", 4).output
    assert "in the way" in embed(write("2.tif")).output
    first.unlink()
    assert embed(write("tuesday/1.tif", 900)).exit_code == 0
    assert before.items() < contents(out).items()
    assert read_bag(out / "1 (2).h5").tiling.count


@pytest.mark.parametrize("name", ["scores.csv", "descriptors.csv", "a/tiles.csv", "a/result.h5"])
def test_a_users_own_file_is_never_replaced(write, run, out, name, encoded):
    (out / "a").mkdir(parents=True)
    (out / name).write_text("slide,msi\na,0.5\n")
    done = run(write("a.tif"))
    assert (done.exit_code, "in the way" in done.output, encoded) == (1, True, [])
    assert (out / name).read_text() == "slide,msi\na,0.5\n"


def test_what_the_user_changed_in_our_files_is_kept(write, run, out):
    run(path := write("a.tif"))
    ours = (out / "scores.csv").read_text()
    (out / "scores.csv").write_text(edited := ours.replace(",ok,", ",checked,"))
    (out / "a" / "qupath.geojson").write_text("my annotations")
    (out / "patients.csv").write_text("my patients")
    assert run(path, "--seed", 1).exit_code == 0
    assert (out / "scores edited.csv").read_text() == edited
    assert (out / "a" / "earlier" / "qupath.geojson").read_text() == "my annotations"
    assert (out / "patients.csv").read_text() == "my patients"
    read_csv(out / "scores.csv").assign(verdict="mine").to_csv(out / "scores.csv", index=False)
    assert "in the way" in run(path).output


def test_a_folder_of_an_earlier_release_is_added_to(write, run, out, tmp_path):
    unpacked("old-starter", tmp_path)
    assert run(write("a.tif")).exit_code == 0
    assert listed(out) == ["a", "example"]


def test_a_lesser_result_never_replaces_a_fuller_one(write, run, out, model):
    run(path := write("a.tif"))
    before = contents(out)
    assert run(path, "--max-tiles", 16).exit_code == 0
    assert run(path, "--max-tiles", 16, "--organ", "gastric").exit_code == 1
    with pytest.raises(TiraError, match="fuller result"):
        write_outputs(predict(path, model, EmbedOptions(max_tiles=16)), out)
    assert contents(out) == before
    assert "earlier result is now in" in run(path, "--min-tumor-mm2", 1000).output
    assert row(out, "a")["status"] == "not_assessable"
    assert read_result(out / "a" / "earlier" / "result.h5").scores


def test_after_a_kill_at_any_step_no_row_disagrees_with_a_result(
    run, out, cohort_dir, tmp_path, monkeypatch
):
    path, cases = tmp_path / "a.h5", tmp_path / "cases.csv"
    cases.write_text("patient,slide\nX,a\n")
    shutil.copy(cohort_dir / "P00.h5", path)
    run(path, "--cases", cases)
    shutil.copy(cohort_dir / "P01.h5", path)
    moments, replace, numbers = [], Path.replace, itertools.count()

    def photographed(draft, target):
        replace(draft, target)
        if target.is_relative_to(out):
            moments.append(shutil.copytree(out, tmp_path / f"moment {next(numbers)}"))

    monkeypatch.setattr(Path, "replace", photographed)
    run(path)
    seen = set()
    for moment in moments:
        for table in filter(Path.exists, (moment / "scores.csv", moment / "patients.csv")):
            (score,) = read_csv(table)["msi"]
            stored = read_result(moment / "a" / "result.h5").scores["msi"].probability
            assert score == pytest.approx(stored)
            assert f"MSI {score:.2f}" in (moment / "a" / "report.html").read_text()
            seen.add(score)
    assert len(seen) == 2


def test_nothing_in_the_output_names_a_folder(write, run, embed, out, tmp_path):
    folder = write("Dr Jane Smith/a.tif").parent
    (folder / "pseudonym.tif").symlink_to(write("Jane Doe.tif", 900))
    (folder / "gone.svs").symlink_to(tmp_path / "Jane's disk" / "x.svs")
    run(folder, tmp_path / "Jane unplugged" / "b.svs")
    assert read_csv(out / "scores.csv")["source"].tolist() == [
        *("a.tif", "gone.svs", "pseudonym.tif", "b.svs")
    ]
    embed(folder / "a.tif")
    for path, content in contents(out).items():
        assert tmp_path.name.encode() not in content, path
        assert b"Jane " not in content, path
    assert read_result(out / "a" / "result.h5").tiling.slide.path == str(folder / "a.tif")


def test_paths_are_cut_from_a_message_and_nothing_else_is(tmp_path):
    (tmp_path / "two words").mkdir()
    text = f"Denied: '{tmp_path}/two words/gone/a b.svs'. 0.5 um/px / https://x.org/y C:\\Jo\\c.tif"
    assert without_folders(text) == "Denied: 'a b.svs'. 0.5 um/px / https://x.org/y c.tif"


def test_clearing_the_cache_deletes_only_its_own(write, run):
    names = ("embeddings/mine/a.npz", f"embeddings/{'0' * 32}/notes.txt", "precision/mine.txt")
    for name in names:
        (cache_dir() / name).parent.mkdir(parents=True)
        (cache_dir() / name).write_text("mine")
    run(write("a.tif"))
    tira("cache", "--clear")
    assert set(contents(cache_dir())) == {cache_dir() / name for name in names}


def test_a_table_that_a_spreadsheet_locks_does_not_end_the_run(write, run, out, monkeypatch):
    replace = Path.replace

    def locked(draft, path):
        if path.name == "scores.csv":
            raise PermissionError(errno.EACCES, "Access is denied", str(draft), None, str(path))
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", locked)
    done = run(write("a.tif"), write("b.tif"))
    assert done.exit_code == 1
    assert f"{out / 'scores.csv'}. Check its permissions, and that no other program" in done.output
    assert sorted(entry.name for entry in out.iterdir()) == [".tira", "a", "b"]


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

"""Kills, full disks and rival runs: nothing half-written is read, and a rerun ends the same."""

import errno
import io
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from helpers import STAND_IN, read_csv, tira, write_tiff

from tira_engine import read_bag, write_bag
from tira_engine.encoders.registry import ENCODERS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and file size limits")
STUDY = """methods = ['tira']
ablations = []
training = {{epochs = 1, stage1_epochs = 1, folds = 2}}
encoders.{encoder}.tissue = '{tissue}'
cohorts.A = {{features = '{cohort}', labels = '{cohort}/labels.csv', only = 'COAD'}}
cohorts.B = {{features = '{cohort}', labels = '{cohort}/labels.csv', only = 'READ'}}
sources.S = {{cohorts = ['A'], targets = ['B']}}"""


def command(spec, variables, call, fault):
    """Runs in a new process. A fault is the number of the write to die at, a time to die
    after, or a limit on files."""
    import resource

    os.environ.update(variables)
    ENCODERS[spec.name] = spec
    replace, writes = Path.replace, []

    def dying(draft, path):
        writes.append(path)
        if len(writes) == fault.get("die_at"):
            if draft.is_file():
                os.truncate(draft, draft.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(draft, path)

    Path.replace = dying
    if "die_after_s" in fault:
        # Unhandled, this signal ends the process wherever it is, as a kill does.
        signal.setitimer(signal.ITIMER_REAL, fault["die_after_s"])
    if "most_bytes" in fault:
        resource.setrlimit(resource.RLIMIT_FSIZE, (fault["most_bytes"],) * 2)
    run = tira(*call)
    assert "unexpected" not in run.output, run.output
    is_told = os.strerror(errno.EFBIG) in run.output
    sys.exit(errno.EFBIG if run.exit_code == 1 and is_told else run.exit_code)


@pytest.fixture
def start(encoder):
    # A server that has imported torch, but never run it, forks each child in a moment.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["tira_engine.study.runner", "tira_engine.encoders.runtime", "tira_engine.runs.predicting"]
    )

    def start(call, **fault):
        variables = {key: value for key, value in os.environ.items() if key.startswith("TIRA_")}
        process = context.Process(target=command, args=(encoder, variables, call, fault))
        process.start()
        return process

    return start


def ended(process):
    process.join(120)
    return process.exitcode


@pytest.fixture(params=["embed", "predict", "train", "study"])
def call(request, scene, model_dir, cohort_dir, tissue_dir, tmp_path):
    """A command, up to the name of its output."""
    slides = [write_tiff(tmp_path / f"{x}.tif", scene[800:2600, x : x + 1800]) for x in (700, 1400)]
    study = tmp_path / "study.toml"
    study.write_text(STUDY.format(encoder=STAND_IN, tissue=tissue_dir, cohort=cohort_dir))
    labelled = [cohort_dir, "--labels", cohort_dir / "labels.csv", "--tissue", tissue_dir]
    return {
        "embed": ["embed", *slides, "--encoder", STAND_IN, "--precision", "exact", "--out"],
        "predict": ["predict", *slides, "--model", model_dir, "--precision", "exact", "--out"],
        "train": ["train", *labelled, "--epochs", 1, "--folds", 2, "--out"],
        "study": ["study", study, "--out"],
    }[request.param]


def contents(out):
    """Every visible file, with feature files by their features."""
    files = (path for path in out.rglob("*") if path.is_file() and "/." not in str(path))
    return {
        path.relative_to(out): read_bag(path).features.tobytes()
        if is_bag(path)
        else path.read_bytes()
        for path in files
    }


def is_bag(path):
    return path.suffix == ".h5" and path.stem != "result"


@pytest.fixture
def whole(call, start, tmp_path, monkeypatch):
    """What the command leaves when nothing goes wrong. Later runs get a cache of their own."""
    assert ended(start([*call, tmp_path / "whole" / "out"])) == 0
    monkeypatch.setenv("TIRA_CACHE_DIR", str(tmp_path / "cache"))
    return contents(tmp_path / "whole" / "out")


def test_a_rerun_after_kills_and_a_full_disk_gives_the_uninterrupted_result(
    call, start, whole, tmp_path
):
    out, rng = tmp_path / "out", np.random.default_rng(0)
    assert ended(start([*call, out], most_bytes=4000)) == errno.EFBIG
    assert ended(start([*call, out], die_at=2)) == -signal.SIGKILL
    for number in range(6):
        finished = {k: v for k, v in contents(out).items() if k.parent != Path() or is_bag(k)}
        assert finished.items() <= whole.items()
        faults = ({"die_after_s": rng.uniform(0.05, 0.8)}, {"die_at": int(rng.integers(2, 5))})
        if ended(start([*call, out], **faults[number % 2])) == 0:
            break
    # A finished model is never trained again.
    if not (out / "model.json").exists():
        assert ended(start([*call, out])) == 0
    assert contents(out) == whole
    assert not list(out.rglob("*.part"))


def test_two_runs_at_once_on_one_cache_and_one_folder(call, start, whole, tmp_path):
    out = tmp_path / "out"
    statuses = sorted(ended(run) for run in [start([*call, out]), start([*call, out])])
    assert statuses == ([0, 1] if call[0] == "train" else [0, 0])
    assert contents(out) == whole


def test_a_second_training_into_one_folder_is_told_why_not(cohort_dir, tissue_dir, tmp_path):
    with FileLock(tmp_path / ".m.unfinished" / "lock"):
        labelled = [cohort_dir, "--labels", cohort_dir / "labels.csv", "--tissue", tissue_dir]
        assert "Another run is training" in tira("train", *labelled, "--out", tmp_path / "m").output


def test_awkward_names_in_a_read_only_folder_stay_inside_the_output(scene, model_dir, tmp_path):
    names = ["結腸 1.2.3", "..", "CON", "=cmd()", "<img src=x>", "a\\..\\b"]
    (folder := tmp_path / "slides").mkdir()
    paths = [write_tiff(folder / f"{name}.tif", scene[1200:2100, 1400:2300]) for name in names]
    folder.chmod(0o555)
    call = ["predict", *paths, "--model", model_dir, "--out", out := tmp_path / "deep" / "out"]
    assert tira(*call, "--min-tumor-mm2", 0).exit_code == 0
    folder.chmod(0o755)
    assert sorted(folder.iterdir()) == sorted(paths)
    assert len(list(out.glob("*/report.html"))) == len(list(tmp_path.rglob("*.html"))) == 6
    assert (out / "CON_").is_dir()
    assert read_csv(out / "scores.csv")["slide"].tolist() == [
        n.replace("=cmd", "'=cmd") for n in names
    ]
    assert not any("<img src=x>" in page.read_text() for page in out.glob("*/report.html"))


@pytest.mark.parametrize("room_bytes", [500, 10_000, 30_000])
def test_a_disk_that_fills_inside_a_feature_file_is_reported(
    slide_bag, tmp_path, monkeypatch, room_bytes
):
    """Unlike a limit on size, a full disk still lets a file be stretched to its length."""

    class Filling(io.FileIO):
        def write(self, content):
            if self.tell() + len(content) > room_bytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(content)

    monkeypatch.setattr(Path, "open", lambda path, mode, **_: Filling(path, mode))
    with pytest.raises(OSError, match=r"No space.*a\.h5"):
        write_bag(slide_bag, tmp_path / "a.h5")
    assert not list(tmp_path.iterdir())

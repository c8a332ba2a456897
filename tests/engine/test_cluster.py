"""Against a real Dask scheduler with two workers, on loopback."""

import os
import shutil
import signal
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster
from helpers import STAND_IN, read_csv, tira, write_tiff

from tira_engine import Cluster, TiraError, read_bag
from tira_engine.cli.advice import advised
from tira_engine.encoders.registry import ENCODERS
from tira_engine.runs.cluster import run_each, worker_environments
from tira_engine.slides.tiles import TileReader

# Dask leaves some of its own sockets for the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(scope="module")
def client(stand_in_files, tmp_path_factory):
    variables = {
        "TIRA_ENCODER_DIR": str(stand_in_files[0]),
        "TIRA_CACHE_DIR": str(tmp_path_factory.mktemp("workers")),
    }
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "env": variables}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, silence_logs=50, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        spec = stand_in_files[1]
        client.register_worker_callbacks(lambda: register(spec))
        yield client


def register(spec):
    ENCODERS[spec.name] = spec


@pytest.fixture
def slides(scene, tmp_path):
    (folder := tmp_path / "slides").mkdir()
    for name, left in (("a", 0), ("b", 700), ("c", 1400)):
        write_tiff(folder / f"{name}.tiff", scene[800:2800, left : left + 2400])
    (folder / "bad.svs").write_text("not a slide")
    return folder


def stamps(folder, pattern):
    return {path: path.stat().st_mtime_ns for path in folder.glob(pattern)}


def test_a_cluster_gives_one_processes_results_and_a_bad_slide_fails_alone(
    client, slides, model_dir, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    call = ["predict", "slides", "--model", model_dir, "--precision", "exact", "--out"]
    assert tira(*call, "here").exit_code == 1
    assert tira(*call, "there", "--scheduler", client.scheduler.address).exit_code == 1
    here, there = (read_csv(tmp_path / name / "scores.csv") for name in ("here", "there"))
    assert there["status"].tolist() == ["ok", "ok", "failed", "ok"]
    assert (
        there.drop(columns="notes")
        .select_dtypes(exclude="number")
        .equals(here.drop(columns="notes").select_dtypes(exclude="number"))
    )
    assert np.allclose(there.select_dtypes("number"), here.select_dtypes("number"), equal_nan=True)
    before = stamps(tmp_path / "there", "[!.]*/*")
    (tmp_path / "there" / "b" / "report.html").unlink()
    tira(*call, "there", "--scheduler", client.scheduler.address)
    after = stamps(tmp_path / "there", "[!.]*/*")
    assert {path.parent.name for path in before if before[path] != after[path]} == {"b"}
    assert read_csv(tmp_path / "there" / "scores.csv").equals(there)


def die_midway(mark):
    """Make the first worker to reach its 40th tile, after the 64 of its survey, die there."""
    read, calls = TileReader.judged, []

    def dying(*arguments):
        calls.append(1)
        if len(calls) >= 64 + 40:
            with suppress(FileNotFoundError):
                mark.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return read(*arguments)

    TileReader.judged = dying


def test_a_worker_killed_in_a_slide_loses_nothing(client, slides, encoder, tmp_path):
    (slides / "bad.svs").unlink()
    (mark := tmp_path / "alive").touch()
    client.run(die_midway, mark)
    call = ["embed", slides, "--encoder", STAND_IN, "--precision", "exact", "--no-cache", "--out"]
    run = tira(*call, tmp_path / "there", "--scheduler", client.scheduler.address)
    assert (run.exit_code, mark.exists()) == (0, False)
    tira(*call, tmp_path / "here")
    for name in ("a.h5", "b.h5", "c.h5"):
        here, there = (read_bag(tmp_path / side / name).features for side in ("here", "there"))
        assert np.allclose(here, there, atol=1e-5)


def halve_or_crash(number):
    if number == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return number / 2


def test_an_item_that_kills_every_worker_fails_alone(client):
    client.cluster.scheduler.allowed_failures = 0
    outcomes = dict(run_each(halve_or_crash, range(6), Cluster(scheduler=client.scheduler.address)))
    assert "died" in str(outcomes.pop(3))
    assert outcomes == {number: number / 2 for number in (0, 1, 2, 4, 5)}


def listening(_):
    time.sleep(0.2)
    sockets = psutil.Process().net_connections()
    return os.getpid(), {one.laddr.ip for one in sockets if one.status == "LISTEN"}


def test_local_workers_are_processes_that_listen_on_loopback_alone():
    outcomes = [outcome for _, outcome in run_each(listening, range(6), Cluster(workers=2))]
    assert len({pid for pid, _ in outcomes} - {os.getpid()}) == 2
    assert all(addresses == {"127.0.0.1"} for _, addresses in outcomes)


def test_each_local_worker_gets_a_gpu_and_its_share_of_the_cores():
    environments = worker_environments(3, ["2", "5"], cores=16)
    assert [one["CUDA_VISIBLE_DEVICES"] for one in environments] == ["2", "5", "2"]
    assert {one["OMP_NUM_THREADS"] for one in environments} == {"5"}
    assert "CUDA_VISIBLE_DEVICES" not in worker_environments(4, [], cores=2)[0]


def test_a_study_on_a_cluster_trains_the_same_models(client, cohort_dir, tissue_dir, tmp_path):
    (study := tmp_path / "study.toml").write_text(
        "methods = ['tira', 'abmil']\nablations = []\n"
        "training = {epochs = 1, stage1_epochs = 1, folds = 2}\n"
        f"encoders.{STAND_IN}.tissue = '{tissue_dir}'\nsources.S.cohorts = ['A']\n"
        f"cohorts.A = {{features = '{cohort_dir}', labels = '{cohort_dir}/labels.csv'}}\n"
    )
    for side, more in (("here", []), ("there", ["--scheduler", client.scheduler.address])):
        assert tira("study", study, "--out", tmp_path / side, *more).exit_code == 0
    for path in (tmp_path / "here").glob("runs/*/*/*/*.records/out_of_fold.csv"):
        other = tmp_path / "there" / path.relative_to(tmp_path / "here")
        assert read_csv(other)["msi"].tolist() == pytest.approx(read_csv(path)["msi"], abs=1e-3)
    assert len(read_csv(tmp_path / "there" / "models.csv")) == 2


def test_embed_does_only_what_is_missing_or_changed(slides, encoder, encoded, tmp_path):
    (slides / "bad.svs").unlink()
    call = ["embed", slides, "--encoder", STAND_IN, "--no-cache", "--out", out := tmp_path / "f"]
    tira(*call)
    encoded.clear()
    assert tira(*call).output.count("embedded before") == 3
    assert not encoded
    before = stamps(out, "*.h5")
    shutil.copy(slides / "a.tiff", slides / "b.tiff")
    (out / "c.h5").write_bytes((out / "c.h5").read_bytes()[:5000])
    assert tira(*call).exit_code == 0
    assert {path.stem for path, stamp in stamps(out, "*.h5").items() if stamp != before[path]} == {
        "b",
        "c",
    }
    assert np.array_equal(read_bag(out / "a.h5").features, read_bag(out / "b.h5").features)
    assert "embedded before" not in tira(*call, "--precision", "exact").output


def test_the_two_ways_exclude_each_other():
    assert tira("embed", "a", "--out", "o", "--workers", 2, "--scheduler", "x").exit_code == 2
    with pytest.raises(TiraError, match="either"):
        Cluster()


@pytest.mark.parametrize("content", [None, "", "[]"])
def test_a_scheduler_file_without_an_address_is_refused_at_once(tmp_path, content):
    if content is not None:
        (tmp_path / "typo.json").write_text(content)
    with pytest.raises(TiraError, match=r"typo\.json") as refused:
        list(run_each(abs, [1], Cluster(scheduler=tmp_path / "typo.json")))
    assert "--scheduler" in advised(refused.value)
    assert "--" not in str(refused.value).replace(str(tmp_path), "")

import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
from torch import nn

from tira_engine import TiraError
from tira_engine.encoders import runtime
from tira_engine.encoders.augment import random_view, restain
from tira_engine.encoders.int8 import Int8Linear
from tira_engine.encoders.lookup import find_encoder
from tira_engine.encoders.network import load_network
from tira_engine.encoders.precisions import at_precision, candidates
from tira_engine.encoders.tuning import Trial, fastest_faithful, varied
from tira_engine.encoders.weights import locate_weights


@pytest.fixture
def tiles(scene):
    return [scene[1500 : 1500 + 224, x : x + 224] for x in range(500, 3500, 224)]


@pytest.fixture
def network(encoder):
    return load_network(encoder, locate_weights(encoder))


def encode(network, tiles, exact=False):
    made = runtime.Encoder(network, "test", exact=exact)
    return np.stack(list(made.encode(tiles))), made.precision


@torch.no_grad()
def test_the_loader_rebuilds_the_network_that_was_saved(stand_in_files, network, tiles):
    mean, std = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    pixels = torch.tensor((np.stack(tiles) / 255 - mean) / std).permute(0, 3, 1, 2).float()
    patches = stand_in_files[2].forward_features(pixels)[:, 1:].numpy()
    expected = np.hstack([patches.mean(axis=1), patches.std(axis=1)])
    assert encode(network, tiles, exact=True)[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("int8", "bf16", "expected"),
    [
        ((0.3, 0), (0.5, 0), "int8"),
        ((0.5, 0), (0.3, 0), "bf16"),
        ((0.3, 0), (0.29, 0), "int8"),
        ((0.3, 0.2), (0.5, 0), "bf16"),
        ((0.3, np.nan), (0.95, 0), "fp32"),
        (None, (0.5, 0), "bf16"),
    ],
)
def test_the_fastest_faithful_precision_is_taken(int8, bf16, expected):
    """Each is its seconds and its error. What tiles share is so large that every cosine passes."""
    rng = np.random.default_rng(0)
    wanted, noise = 100 + rng.normal(size=(8, 50)), rng.normal(size=(8, 50))

    def run_trial(name):
        if (given := {"fp32": (1, 0), "int8": int8, "bf16": bf16}[name]) is None:
            raise RuntimeError("no such kernel")
        return Trial(wanted + given[1] * noise, given[0])

    assert fastest_faithful(["int8", "bf16"], run_trial) == expected


def test_a_short_trial_takes_the_most_different_tiles():
    tiles = np.array([120, 121, 240, 60, 122], np.uint8).reshape(5, 1, 1, 1)
    assert varied(tiles, 2).ravel().tolist() == [60, 240]
    assert len(varied(tiles, 9)) == 5


def test_a_busy_moment_does_not_choose_the_precision():
    features = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    seconds = {"fp32": [120], "bf16": [60, 38], "int8": [40]}
    assert (
        fastest_faithful(["bf16", "int8"], lambda p: Trial(features, seconds[p].pop(0))) == "bf16"
    )


def test_the_choice_is_made_once_and_not_on_a_single_tile(network, tiles, monkeypatch):
    monkeypatch.setenv("TIRA_DEVICE", "cpu")
    monkeypatch.setattr(runtime, "fastest_faithful", lambda *_: "int8")
    assert encode(network, tiles[:1])[1] == "fp32"
    assert encode(network, tiles)[1] == "int8"
    monkeypatch.delattr(runtime, "fastest_faithful")
    assert encode(network, tiles[:1])[1] == "int8"
    assert encode(network, tiles, exact=True)[1] == "fp32"


@pytest.mark.parametrize("precision", [*candidates(torch.device("cpu")), "fp16"])
def test_a_faster_copy_is_close_and_leaves_the_exact_network_alone(network, tiles, precision):
    """The error is set against how much the tiles differ, since most of a feature is shared.

    The stand-in's one block adds little to its features, so a wider limit would pass a broken one.
    """
    batch = torch.tensor(np.stack(tiles))
    wanted, fast = network(batch), at_precision(network, precision, torch.device("cpu"))
    got = fast(batch)
    assert 0 < (got - wanted).norm() < 5e-4 * (wanted - wanted.mean(0)).norm()
    assert torch.equal(network(batch), wanted)
    by_batch = fast(batch[3:5]) - got[3:5]
    assert by_batch.norm() < 0.5 * (got - wanted)[3:5].norm(), "the batch plays no part"


@pytest.mark.parametrize(("huge", "limit"), [(1.0, 0.012), (40.0, 0.06)])
def test_huge_channels_and_a_huge_mean_do_not_drown_the_rest_in_int8(huge, limit):
    """The limits are for processors without VNNI. With it, the weights are rounded more finely."""
    torch.manual_seed(0)
    sizes, exact = torch.where(torch.arange(128) < 2, huge, 1.0), nn.Linear(128, 64)
    exact.requires_grad_(False).weight /= sizes
    tokens = torch.randn(3, 100, 128) * sizes + 500 * torch.randn(3, 1, 128)
    error = Int8Linear(exact, torch.float32)(tokens) - exact(tokens)
    assert 0 < error.std() < limit * exact(tokens).std(1).mean()
    assert error.mean(1).std() < 0.1 * error.std(), "what a tile's tokens share adds no bias"


def test_the_path_of_a_gpu_tunes_in_large_batches(network, tiles, encoded, monkeypatch):
    """Its logic, run on the CPU."""
    monkeypatch.setattr(runtime, "candidates", lambda _: ["fp16"])
    made = runtime.Encoder(network, "test", exact=False)
    made._on_cpu, made._batch_tiles, made._streams = False, 64, 2
    features = np.stack(list(made.encode(tiles * 6)))
    assert sorted(encoded) == [20, 64]
    assert features == pytest.approx(np.tile(encode(network, tiles, True)[0], (6, 1)), abs=0.02)


def test_a_batch_is_halved_when_memory_runs_out(network, tiles):
    expected = encode(network, tiles, exact=True)[0]

    def refuse_batches(_, inputs):
        if len(inputs[0]) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    network.register_forward_pre_hook(refuse_batches)
    assert encode(network, tiles, exact=True)[0] == pytest.approx(expected, abs=1e-5)


def test_a_batch_that_overflows_is_redone_in_full_precision(network, tiles, monkeypatch):
    expected = encode(network, tiles, exact=True)[0]
    monkeypatch.setattr(runtime, "candidates", lambda _: ["fp16"])
    monkeypatch.setattr(runtime, "fastest_faithful", lambda *_: "fp16")
    network.register_forward_hook(lambda net, _, out: out * torch.inf if net.autocast_to else out)
    assert np.array_equal(encode(network, tiles)[0], expected)


def test_a_wrong_or_absent_weight_file_is_named(encoder, tmp_path):
    with pytest.raises(TiraError, match=r"holds no stand-in\.safetensors"):
        locate_weights(encoder, tmp_path)
    (tmp_path / encoder.weights.filename).write_bytes(b"something else")
    with pytest.raises(TiraError, match="is not the weight file"):
        locate_weights(encoder, tmp_path)
    with pytest.raises(TiraError, match="dinov2-small"):
        find_encoder("dino")


@pytest.fixture
def hub(stand_in_files):
    """A hub of our own on loopback. Its `status` says how it answers."""
    folder, spec, _ = stand_in_files
    content = (folder / spec.weights.filename).read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.agents.append(self.headers["User-Agent"])
            self.send_response(server.status)
            if server.status == 200:
                self.send_header("X-Repo-Commit", spec.weights.revision)
                self.send_header("ETag", spec.weights.sha256)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.agents = 200, []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def download(spec, hub, home):
    """In a process of its own, since the hub's client reads its address once, on import."""
    program = f"""
from dataclasses import replace
from tira_engine.encoders.registry import ENCODERS, WeightFile
from tira_engine.encoders.weights import locate_weights
print(locate_weights(replace(ENCODERS["dinov2-small"], weights={spec.weights!r})))"""
    variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(home)}
    if hub.status is None:
        variables["HF_HUB_OFFLINE"] = "1"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | variables
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    return done.stdout + done.stderr


def test_weights_are_downloaded_once_and_without_telemetry(stand_in_files, hub, tmp_path):
    spec = stand_in_files[1]
    assert str(tmp_path) in download(spec, hub, tmp_path)
    assert not any("torch" in agent for agent in hub.agents)
    hub.agents.clear()
    assert str(tmp_path) in download(spec, hub, tmp_path)
    assert not hub.agents


@pytest.mark.parametrize(
    ("status", "said"),
    [(401, "is gated"), (403, "is gated"), (404, "The hub has no"), (None, "cannot be reached")],
)
def test_a_gate_a_wrong_name_and_no_network_each_get_their_own_message(
    stand_in_files, hub, tmp_path, status, said
):
    hub.status = status
    assert said in download(stand_in_files[1], hub, tmp_path).splitlines()[-1]


def test_features_of_another_recipe_are_refused_by_the_difference(encoder):
    other = replace(encoder.recipe, tile_um=256.0)
    with pytest.raises(TiraError, match=r"tile_um is 256\.0, not 112\.0"):
        encoder.recipe.require_same(other, of="a.h5", needed_by="the model")


def test_views_are_seeded_and_restaining_by_one_changes_nothing(tiles):
    assert np.array_equal(restain(tiles[0], np.ones(3)), tiles[0])
    first, again, other = (random_view(tiles[0], np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert np.abs(first.mean(axis=(0, 1)) - other.mean(axis=(0, 1))).max() > 3

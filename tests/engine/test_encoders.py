import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch

from tira_engine import TiraError
from tira_engine.encoders import runtime
from tira_engine.encoders.augment import random_view, restain
from tira_engine.encoders.lookup import find_encoder
from tira_engine.encoders.network import load_network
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


@pytest.mark.parametrize(("fast_s", "expected"), [(0.1, "bf16"), (1.0, "fp32")])
def test_half_precision_is_taken_only_where_it_is_faster(
    network, tiles, monkeypatch, fast_s, expected
):
    def timed(self, candidate, trial):
        is_half = candidate.trunk.pos_embed.dtype != torch.float32
        return self._run(candidate, trial), fast_s if is_half else 1.0

    monkeypatch.setattr(runtime, "best_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(runtime.Encoder, "_timed", timed)
    assert encode(network, tiles)[1] == expected
    monkeypatch.delattr(runtime.Encoder, "_timed")
    assert encode(network, tiles)[1] == expected, "the choice is remembered"
    assert encode(network, tiles, exact=True)[1] == "fp32"


def test_half_precision_is_refused_where_it_is_unfaithful(network, tiles, monkeypatch):
    def timed(self, candidate, trial):
        is_half = candidate.trunk.pos_embed.dtype != torch.float32
        return self._run(candidate, trial) + 0.3 * is_half, 0.1 if is_half else 1.0

    monkeypatch.setattr(runtime.Encoder, "_timed", timed)
    assert encode(network, tiles)[1] == "fp32"


def test_a_batch_is_halved_when_memory_runs_out(network, tiles):
    expected = encode(network, tiles, exact=True)[0]

    def refuse_batches(_, inputs):
        if len(inputs[0]) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    network.register_forward_pre_hook(refuse_batches)
    assert encode(network, tiles, exact=True)[0] == pytest.approx(expected, abs=1e-5)


def test_a_batch_that_overflows_is_redone_in_full_precision(network, tiles, monkeypatch):
    expected = encode(network, tiles, exact=True)[0]
    monkeypatch.setattr(runtime.Encoder, "_is_better", lambda *_: True)
    network.register_forward_hook(
        lambda net, _, out: out if net.trunk.pos_embed.dtype == torch.float32 else out * torch.inf
    )
    assert np.array_equal(encode(network, tiles)[0], expected)


@pytest.mark.parametrize(
    ("cuda", "mps", "expected"), [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")]
)
def test_the_best_device_is_picked(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert runtime.best_device().type == expected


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

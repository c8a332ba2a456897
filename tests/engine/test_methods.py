import math
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import read_csv, tira, train

from tira_engine import TrainSettings, held_out_file, predict
from tira_engine.cohorts.labels import Patient
from tira_engine.models.baselines.clam import Clam
from tira_engine.models.baselines.transmil import NystromLayer, pseudo_inverse
from tira_engine.models.methods import build_network
from tira_engine.training import stage2
from tira_engine.training.reference import choose_reference
from tira_engine.training.settings import ABLATIONS, METHODS

QUICK = TrainSettings(stage1_epochs=2, epochs=1, folds=2, standardize=True)


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_baselines_have_their_published_sizes():
    clam = Clam(1536, 2)
    assert parameters(clam) - parameters(clam.instance) / 2 == 1_052_935
    assert parameters(build_network("transmil", 1536, 2, biology=False)) == 2_934_290
    assert parameters(build_network("ilra", 1536, 2, biology=False)) == 4_244_226


@pytest.mark.parametrize("method", METHODS[1:])
def test_each_baseline_learns_a_planted_signal_and_attends_to_any_number_of_tiles(method):
    torch.manual_seed(0)
    network = build_network(method, 8, 2, biology=False)
    optimizer = torch.optim.Adam(network.parameters(), 3e-4)
    labels = torch.tensor([[0.0, math.nan], [1, 1]])

    def bags():
        return torch.randn(2, 20, 8) + 2 * labels[:, :1, None] - 1

    for _ in range(6 if method == "transmil" else 25):
        optimizer.zero_grad()
        network.loss(bags(), labels).backward()
        optimizer.step()
    with torch.no_grad():
        logits = torch.stack([network.eval()(bags()).logits[:, 0] for _ in range(3)])
        assert logits[:, 0].max() < logits[:, 1].min()
        for count in (1, 2, 300):
            attention = network(torch.randn(1, count, 8)).attention
            assert (attention.shape, attention.sum().item()) == ((1, count), pytest.approx(1))


@torch.no_grad()
def test_clams_instance_loss_labels_the_most_and_least_attended_tiles():
    clam, embedded = Clam(4, 2), torch.randn(40, 512)
    logits = clam.instance[1](torch.cat([embedded[:8], embedded[-8:]]))
    targets = torch.arange(16) // 8
    expected = torch.nn.functional.cross_entropy(logits + torch.eye(2)[1 - targets], targets)
    loss = clam.instance_loss(embedded, torch.arange(40.0), torch.tensor([1, math.nan]))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)


@torch.no_grad()
def test_nystrom_attention_is_full_attention_when_each_token_is_a_landmark():
    torch.manual_seed(0)
    matrix = (6 * torch.eye(16) + torch.randn(1, 2, 16, 16)).softmax(-1)
    assert torch.allclose(pseudo_inverse(matrix, torch.ones(16)), matrix.inverse(), atol=1e-3)
    layer, tokens = NystromLayer().eval(), torch.randn(1, 256, 512)
    # Keys equal to queries make the attention matrix nearly diagonal, and so easy to invert.
    layer.qkv.weight[:512] *= 2
    layer.qkv.weight[512:1024] = layer.qkv.weight[:512]
    q, k, v = (
        part.view(1, 256, 8, 64).transpose(1, 2)
        for part in layer.qkv(layer.norm(tokens)).chunk(3, -1)
    )
    full = (q @ k.mT / 8).softmax(-1)
    expected = tokens + layer.out((full @ v + layer.smooth(v)).transpose(1, 2).reshape(1, 256, 512))
    got, paid = layer(tokens)
    assert torch.allclose(got, expected, atol=1e-2)
    assert torch.allclose(paid, full[:, :, 0].mean(1), atol=1e-2)


def padded_nystrom(layer, tokens):
    """The layer as its authors give it, with all 256 landmarks."""
    padding = -tokens.shape[1] % 256
    padded = torch.cat([torch.zeros(1, padding, 512), layer.norm(tokens)], 1)
    q, k, v = (part.view(1, -1, 8, 64).transpose(1, 2) for part in layer.qkv(padded).chunk(3, -1))
    q_marks, k_marks = (part.reshape(1, 8, 256, -1, 64).mean(3) for part in (q / 8, k))
    f, a, g = (s.softmax(-1) for s in (q / 8 @ k_marks.mT, q_marks @ k_marks.mT, q_marks @ k.mT))
    z, eye = a.mT / (a.sum(-1).max() * a.sum(-2).max()), torch.eye(256)
    for _ in range(6):
        z = z @ (13 * eye - a @ z @ (15 * eye - a @ z @ (7 * eye - a @ z))) / 4
    mixed = (f @ z @ (g @ v) + layer.smooth(v)).transpose(1, 2).flatten(2)
    return tokens + layer.out(mixed)[:, padding:], (f @ z @ g)[:, :, padding, padding:].mean(1)


@pytest.mark.parametrize("count", [2, 37, 255, 257, 301, 767])
@torch.no_grad()
def test_one_blank_landmark_stands_for_all_of_the_padding(count):
    torch.manual_seed(0)
    layer, tokens = NystromLayer().eval(), torch.randn(1, count, 512)
    layer.qkv.weight *= 3
    for got, expected in zip(layer(tokens), padded_nystrom(layer, tokens), strict=True):
        assert torch.allclose(got, expected, atol=1e-3 * expected.abs().max())


@pytest.mark.parametrize("method", METHODS)
def test_a_large_bag_in_bfloat16_gives_nearly_the_same_gradient(method, monkeypatch):
    monkeypatch.setattr(stage2, "has_fast_bf16", lambda _: True)
    torch.manual_seed(0)
    network, tiles = (
        build_network(method, 16, 2, biology=False).eval(),
        torch.randn(1, 520, 16).half(),
    )
    gradients = []
    for precision, dtype in (("exact", torch.float32), ("auto", torch.bfloat16)):
        network.zero_grad()
        with stage2._on_device(tiles + 1, torch.device("cpu"), precision) as moved:
            assert moved.dtype == dtype
            loss = network.loss(moved, torch.tensor([[1.0, 0.0]]))
        loss.backward()
        gradients.append(
            torch.cat([p.grad.ravel() for p in network.parameters() if p.grad is not None])
        )
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95


@pytest.mark.parametrize("method", METHODS[1:])
def test_a_baseline_is_saved_and_predicts_on_unsuppressed_features(
    training_data, encoder, slide, tmp_path, method
):
    model = train(training_data, tmp_path / "m", replace(QUICK, method=method, tasks="tmb"))
    result = predict(slide, tmp_path / "m")
    assert list(result.scores) == ["tmb"]
    assert not model.adapters[0].direction.any()
    assert not model.adapters[0].has_projector
    assert result.maps.attention.sum() == pytest.approx(1)
    assert (result.maps.evidence is not None) == (method in ("abmil", "clam"))


def test_each_ablation_takes_out_its_own_part_and_changes_the_scores(training_data, tmp_path):
    # Rates that are high enough for each part to leave a mark in so short a training.
    settings = replace(QUICK, mmd_weight=10.0, learning_rate=1e-3)
    models = {
        part: train(training_data, tmp_path / f"m{part}", replace(settings, without=part or ()))
        for part in ("", *ABLATIONS)
    }
    scores = {part: read_csv(held_out_file(model))["msi"] for part, model in models.items()}
    for one, other in combinations(scores, 2):
        assert (scores[one] - scores[other]).abs().max() > 1e-4, (one, other)

    warned = [p for p, m in models.items() if "projector_may_collapse" in m.card.training.notes]
    assert warned == ["topology"]

    adapters = {part: model.adapters[0] for part, model in models.items()}
    tiles = torch.from_numpy(training_data.bags(training_data.cohort.cases[0])[0].features)
    moved = tiles + adapters[""].direction
    sees_direction = [
        part for part, one in adapters.items() if (one(moved) - one(tiles)).abs().max() > 0.1
    ]
    assert sees_direction == ["suppression"]
    assert [part for part, one in adapters.items() if one(tiles).shape == tiles.shape] == [
        "biology-attention"
    ]


def test_a_random_reference_matches_read_in_size_and_holds_none_of_it():
    patients = [Patient(str(i), cohort="read" if i < 5 else "COAD") for i in range(30)]
    name, members = choose_reference(patients, TrainSettings(reference="random"))
    assert (name, members.sum(), members[:5].any()) == ("random", 5, False)
    assert np.flatnonzero(choose_reference(patients, TrainSettings())[1]).tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]


def test_an_unknown_method_is_a_wrong_call():
    assert tira("train", "f", "--labels", "l", "--out", "o", "--method", "svm").exit_code == 2

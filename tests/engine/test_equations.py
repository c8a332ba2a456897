"""Each equation of the paper against plain numpy, on inputs where a misreading would show."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import predict_targets
from scipy.special import erf, expit, softmax

from tira_engine import TrainSettings
from tira_engine.models.adapter import Adapter
from tira_engine.models.mil import masked_bce
from tira_engine.models.tira import TiraNetwork
from tira_engine.prediction.ensemble import run_ensemble
from tira_engine.training import stage1
from tira_engine.training.samples import sample_of
from tira_engine.training.stage1 import Subset

WIDTH = 20


@pytest.fixture
def rng():
    torch.manual_seed(0)
    return np.random.default_rng(0)


def weights(module):
    return {key: value.double().numpy() for key, value in module.state_dict().items()}


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)


def layer_norm(w, name, x):
    z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return z * w[f"{name}.weight"] + w[f"{name}.bias"]


def tensor(values):
    return torch.tensor(np.asarray(values), dtype=torch.float32)


def test_eq1_direction_weighs_tiles_not_patients():
    samples = [
        sample_of(np.tile([4.0, 0.0], (9, 1)), np.zeros(1)),
        sample_of(np.array([[4.0, 40.0]]), np.zeros(1)),
        sample_of(np.array([[1.0, 0.0]]), np.zeros(1), Subset.REFERENCE),
        sample_of(np.array([[99.0, 99.0]]), np.zeros(1), Subset.UNLABELLED),
    ]
    assert stage1.suppression_direction(samples) == pytest.approx([0.6, 0.8])
    assert not stage1.suppression_direction(samples[:2]).any()


def test_eq2_removes_the_component_along_the_direction_and_nothing_else():
    adapter = Adapter(2, 1)
    adapter.direction = tensor([0.6, 0.8])
    residual = adapter.residual(tensor([[3, 4], [4, -3], [1, 0]]))
    assert residual.numpy() == pytest.approx(np.array([[0, 0], [4, -3], [0.64, -0.48]]), abs=1e-6)


@torch.no_grad()
def test_eq3_and_8_project_each_residual_tile(rng):
    adapter = Adapter(WIDTH, 12).eval()
    adapter.direction = tensor(np.eye(WIDTH)[0])
    for parameter in adapter.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    w, f = weights(adapter), rng.normal(size=(7, WIDTH))
    r = f * (np.arange(WIDTH) > 0)
    hidden = layer_norm(w, "projector.1", linear(w, "projector.0", r))
    gelu = hidden * (1 + erf(hidden / math.sqrt(2))) / 2
    q = layer_norm(w, "projector.4", linear(w, "projector.3", gelu))
    assert adapter(tensor(f)).numpy() == pytest.approx(np.hstack([r, q]), abs=2e-5)
    assert (hidden.shape[1], q.shape[1]) == (1024, 512)


def test_layer_sizes_and_dropout_are_the_papers():
    head, network = Adapter(WIDTH, 12).topology_head, TiraNetwork(WIDTH, 2)
    assert [type(layer).__name__ for layer in head] == ["Linear", "ReLU", "Dropout", "Linear"]
    assert (head[0].weight.shape, head[2].p, head[3].weight.shape) == ((256, 512), 0.1, (12, 256))
    assert (network.attention.weight.shape, network.head[2].p) == ((256, 512), 0.25)


def test_eq4_sums_over_descriptors_and_averages_over_slides():
    predicted = tensor([[1, 2, 3], [0, 0, 5]]).requires_grad_()
    loss = stage1.topology_loss(predicted, tensor([[0, 0, 0], [2, 0, np.nan]]))
    loss.backward()
    assert loss.item() == (14 + 4) / 2
    assert predicted.grad[1, 2] == 0


def test_eq5_and_6_are_the_biased_estimator_with_six_bandwidths(rng):
    a, b = rng.normal(size=(3, 4)), rng.normal(1, size=(5, 4))

    def k(xs, ys):
        betas = (0.5, 1, 5, 10, 25, 50)
        total = sum(
            math.exp(-(math.dist(x, y) ** 2) / beta) for x in xs for y in ys for beta in betas
        )
        return total / len(xs) / len(ys)

    expected = k(a, a) + k(b, b) - 2 * k(a, b)
    assert stage1.mmd(tensor(a), tensor(b)).item() == pytest.approx(expected, rel=1e-5)


@torch.no_grad()
def test_eq7_adds_a_tenth_of_the_mmd_between_the_two_cohorts(rng):
    adapter = Adapter(WIDTH, 3).eval()
    means, targets = tensor(rng.normal(size=(6, WIDTH))), tensor(rng.normal(size=(6, 3)))
    q = adapter.projector(means)
    topology = stage1.topology_loss(adapter.topology_head(q), targets)
    subsets = torch.tensor([0, 0, 0, 1, 1, 2])
    both = stage1.stage1_loss(adapter, means, targets, subsets, TrainSettings())
    assert (both - topology).item() == pytest.approx(
        0.1 * stage1.mmd(q[:3], q[3:5]).item(), rel=1e-4
    )
    assert stage1.stage1_loss(adapter, means, targets, subsets * 0, TrainSettings()) == topology
    for part, rest in (("mmd", topology), ("topology", both - topology)):
        left = stage1.stage1_loss(adapter, means, targets, subsets, TrainSettings(without=part))
        assert left.item() == pytest.approx(rest.item(), rel=1e-4)


def test_stage1_standardizes_its_targets_and_predicts_held_out_ones(rng):
    features, mixing = rng.normal(size=(260, WIDTH)), rng.normal(size=(WIDTH, 2))
    targets = features @ mixing * [1, 1000] + [0, 5000]
    samples = [sample_of(f[None], t) for f, t in zip(features[:200], targets[:200], strict=True)]
    adapter, _ = stage1.fit_adapter(samples, TrainSettings(stage1_epochs=20))
    assert adapter.target_sd.numpy() == pytest.approx(targets[:200].std(axis=0), rel=1e-4)
    errors = predict_targets(adapter, tensor(features[200:])).numpy() - targets[200:]
    assert (errors.std(axis=0) < 0.4 * targets[200:].std(axis=0)).all()
    assert not any(parameter.requires_grad for parameter in adapter.parameters())


@pytest.mark.parametrize("count", [1, 9, 1500])
@torch.no_grad()
def test_eq9_and_10_attend_on_both_streams_and_pool_morphology(rng, count):
    network = TiraNetwork(WIDTH, 2).eval()
    network.score.weight *= 10
    w, r, q = weights(network), rng.normal(size=(count, WIDTH)), rng.normal(size=(count, 512))
    m, b = linear(w, "morphology", r), linear(w, "biology", q)
    alpha = softmax(linear(w, "score", np.tanh(linear(w, "attention", np.hstack([m, b]))))[:, 0])
    logits = linear(w, "head.3", np.maximum(0, linear(w, "head.0", alpha @ m)))
    output = network(tensor(np.hstack([r, q]))[None])
    assert output.attention[0].numpy() == pytest.approx(alpha, rel=1e-3)
    assert output.logits[0].numpy() == pytest.approx(logits, abs=1e-5)


@torch.no_grad()
def test_biology_reaches_the_prediction_through_attention_alone(rng):
    network, r = TiraNetwork(WIDTH, 2).eval(), np.tile(rng.normal(size=WIDTH), (5, 1))
    one, other = (network(tensor(np.hstack([r, rng.normal(size=(5, 512))]))[None]) for _ in "12")
    assert not torch.allclose(one.attention, other.attention, atol=1e-3)
    assert torch.allclose(one.logits, other.logits, atol=1e-6)


def test_eq11_is_unweighted_and_masks_a_missing_tmb_label():
    logits = tensor([[0.3, -1.2], [2.0, 5.0]]).requires_grad_()
    loss = masked_bce(logits, tensor([[1, 0], [0, np.nan]]))
    loss.backward()
    expected = -(math.log(expit(0.3)) + math.log(1 - expit(-1.2)) + math.log(1 - expit(2.0))) / 2
    assert loss.item() == pytest.approx(expected)
    assert logits.grad[1, 1] == 0


def test_the_ensemble_averages_probabilities_and_attention_weights(model, slide_bag):
    features = torch.from_numpy(slide_bag.features)
    parts = zip(model.adapters, model.folds, strict=True)
    folds = [fold(adapter(features)[None]) for adapter, fold in parts]
    output = run_ensemble(model, slide_bag.features)
    assert output.folds == pytest.approx(np.stack([f.logits[0].sigmoid() for f in folds]), abs=1e-6)
    mean = np.mean([fold.attention[0].numpy() for fold in folds], axis=0)
    assert output.attention == pytest.approx(mean, rel=1e-5)


@pytest.mark.parametrize("sharpness", [1, 3000], ids=["even attention", "one tile holds it all"])
def test_evidence_is_the_change_from_really_removing_each_tile(model, slide_bag, sharpness):
    for fold in model.folds:
        fold.score.weight *= sharpness
    features = slide_bag.features[::12]
    whole = run_ensemble(model, features)
    for row in range(len(features)):
        without = run_ensemble(model, np.delete(features, row, axis=0)).folds.mean(axis=0)
        assert whole.evidence[row] == pytest.approx(
            whole.folds.mean(axis=0) - without, abs=2e-4 if sharpness > 1 else 1e-6
        )
    assert whole.evidence.min() < -1e-3 or whole.evidence.max() > 1e-3


def test_the_defaults_are_the_papers():
    papers = {
        **{"stage1_epochs": 50, "stage1_learning_rate": 1e-3, "stage1_weight_decay": 1e-4},
        **{"stage1_batch": 32, "mmd_weight": 0.1, "epochs": 50, "learning_rate": 1e-4},
        **{"weight_decay": 1e-4, "patience": 15, "folds": 5, "seed": 42, "max_tiles": 8000},
        **{"standardize": False, "pooled_tissue": (), "bag_size": None},
    }
    assert replace(TrainSettings(), **papers) == TrainSettings()
    assert len(TrainSettings().targets) == 12

import math

import numpy as np
import pytest
import torch
from helpers import lattice, one_hot
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN

from tira_engine import TiraError
from tira_engine.core.tissue import DEFAULT_TISSUES
from tira_engine.topology.descriptors import describe, interface_measures
from tira_engine.topology.names import DESCRIPTORS
from tira_engine.topology.neighbors import dbscan_counts

EPS = 1e-6
LYM, STR, TUM = DEFAULT_TISSUES.indices("LYM", "STR", "TUM")


def mean(values):
    values = list(values)
    return sum(values) / len(values) if values else math.nan


def brute_force(p, xy):
    """The supplement's formulas, one tile at a time. Ties go to the earlier in reading order."""
    n, y = len(p), p.argmax(axis=1)
    c = np.zeros((n, 2))
    for axis in (0, 1):
        if np.ptp(xy[:, axis]):
            c[:, axis] = (xy[:, axis] - xy[:, axis].min()) / np.ptp(xy[:, axis])
    d = [[round(math.dist(a, b), 10) for b in c] for a in c]
    near = [
        sorted(set(range(n)) - {i}, key=lambda j, i=i: (d[i][j], xy[j, 1], xy[j, 0]))
        for i in range(n)
    ]

    def around(values, k):
        return [mean(values[j] for j in near[i][:k]) for i in range(n)]

    def entropy(u):
        return 0.0 if u in (0, 1) else -u * math.log2(u) - (1 - u) * math.log2(1 - u)

    def lymphocytes_near(tissue):
        hits = sum(any(d[i][j] < 0.05 for j in np.flatnonzero(y == tissue)) for i in lym)
        return hits / (len(lym) + EPS)

    lym = np.flatnonzero(y == LYM)
    pairs = zip(around(p[:, LYM], 10), around(p[:, TUM], 10), strict=True)
    q = [math.log((a + EPS) / (b + EPS)) for a, b in pairs]
    radius = [math.dist(point, c.mean(axis=0)) for point in c]
    rho = [r / max(radius) if max(radius) else 0 for r in radius]
    d6 = mean(p[i, LYM] * rho[i] for i in range(n))
    d7 = mean(p[i, LYM] * (1 - rho[i]) for i in range(n))
    clusters = np.array([])
    if len(lym):
        between = np.array(d)[np.ix_(lym, lym)]
        clusters = DBSCAN(0.05, min_samples=5, metric="precomputed").fit_predict(between)
    values = {
        "lymphocyte_abundance": len(lym) / n,
        "stromal_abundance": sum(y == STR) / n,
        "mean_lymphocyte_confidence": mean(p[:, LYM]),
        "lymphocyte_variability": math.sqrt(mean((p[:, LYM] - mean(p[:, LYM])) ** 2)),
        "local_immune_neighborhood": mean(q),
        "peripheral_lymphocytes": d6,
        "core_lymphocytes": d7,
        **{f"til_density_k{k}": mean(around(y == LYM, k)) for k in (10, 30, 100)},
        "immune_mixing": mean(entropy(u) for u in around(y == LYM, 10)),
        "stromal_til_infiltration": lymphocytes_near(STR) if sum(y == STR) > 5 else 0,
        "tumor_abundance": sum(y == TUM) / n,
        "local_immune_heterogeneity": math.sqrt(mean((v - mean(q)) ** 2 for v in q)),
        "peripheral_immune_ratio": d6 / (d7 + EPS),
        "intratumoral_til": lymphocytes_near(TUM),
        "tls_count": len(set(clusters) - {-1}),
        "tls_fraction": sum(clusters >= 0) / (len(lym) + EPS),
    }
    return values, [y[i] == TUM and any(y[j] == LYM for j in near[i][:30]) for i in range(n)]


def random_slide(n, width, height, seed):
    rng = np.random.default_rng(seed)
    cells = rng.choice(width * height, min(n, width * height), replace=False)
    weights = np.full(9, 0.05)
    weights[[LYM, STR, TUM]] = rng.choice([0.03, 0.5], 3)
    return rng.dirichlet(weights, len(cells)), np.stack(np.divmod(cells, height), axis=1) * 222


def assert_matches_brute_force(p, xy):
    expected, interface = brute_force(p, xy)
    result = describe(p, xy)
    assert result.descriptors == pytest.approx(expected, rel=1e-9, abs=1e-12, nan_ok=True)
    assert result.interface.tolist() == interface


@pytest.mark.parametrize("n", [*range(1, 14), 30, 31, 32, 100, 101, 102, 400])
def test_matches_brute_force_for_every_size(n):
    assert_matches_brute_force(*random_slide(n, 21, 41, seed=n))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 150), st.integers(1, 60), st.integers(1, 60), st.integers(0, 999))
def test_matches_brute_force_on_any_grid(n, width, height, seed):
    assert_matches_brute_force(*random_slide(n, width, height, seed))


def test_order_origin_and_pixel_size_change_nothing():
    p, xy = random_slide(900, 30, 30, seed=1)
    order = np.random.default_rng(0).permutation(900)
    first, second = describe(p, xy), describe(p[order], xy[order] * 2 + 1000)
    assert first.descriptors == second.descriptors
    assert np.array_equal(first.interface[order], second.interface)


def test_three_tiles_by_hand():
    result = describe(one_hot(["LYM", "TUM", "STR"]), lattice(3))
    low, high = math.log(EPS / (0.5 + EPS)), math.log((0.5 + EPS) / EPS)
    assert result.descriptors == pytest.approx(
        dict.fromkeys(DESCRIPTORS, 1 / 3)
        | {
            "lymphocyte_variability": math.sqrt(2) / 3,
            "local_immune_neighborhood": (low + high + 0) / 3,
            "local_immune_heterogeneity": high * math.sqrt(2 / 3),
            "core_lymphocytes": 0,
            "peripheral_immune_ratio": 1 / 3 / EPS,
            "immune_mixing": 2 / 3,
            "stromal_til_infiltration": 0,
            "intratumoral_til": 0,
            "tls_count": 0,
            "tls_fraction": 0,
        }
    )
    assert result.interface.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("stroma", "length", "expected"),
    [(6, 22, 1), (5, 22, 0), (6, 21, 0)],
    ids=["near", "few", "edge"],
)
def test_stromal_infiltration_needs_six_stromal_tiles_strictly_within_reach(
    stroma, length, expected
):
    codes = ["LYM"] + ["STR"] * stroma + ["MUS"] * (length - 1 - stroma)
    values = describe(one_hot(codes), lattice(length, across=length)).descriptors
    assert values["stromal_til_infiltration"] == pytest.approx(expected, abs=1e-5)


def test_interface_reaches_exactly_thirty_neighbors():
    interface = describe(one_hot(["LYM"] + ["TUM"] * 59), lattice(60, across=60)).interface
    assert np.flatnonzero(interface).tolist() == list(range(1, 16))


@pytest.mark.parametrize("seed", range(5))
def test_cluster_counts_match_scikit_learn(seed):
    points = np.random.default_rng(seed).random((200 + 150 * seed, 2))
    labels = DBSCAN(0.05, min_samples=5).fit_predict(points)
    assert dbscan_counts(points, 0.05, 5) == (labels.max() + 1, np.sum(labels >= 0))


def test_without_positions_only_composition_is_given():
    result = describe(one_hot(["LYM", "TUM"]), None)
    assert sum(not math.isnan(value) for value in result.descriptors.values()) == 5
    assert result.descriptors["tumor_abundance"] == 0.5
    assert result.interface is None


def test_tensors_are_taken_and_what_are_no_probabilities_is_refused():
    p, xy = one_hot(["LYM", "TUM", "STR"]), lattice(3)
    tensor = torch.tensor(p, dtype=torch.bfloat16, requires_grad=True)
    assert describe(tensor, torch.tensor(xy)).descriptors == describe(p, xy).descriptors
    for wrong in [(p[:, 1:], xy), (3 * p, xy), (p * np.nan, xy), (p[0], xy), (p, xy[:2])]:
        with pytest.raises(TiraError) as raised:
            describe(*wrong)
        assert raised.value.code == "bad_array"


def test_enrichment_is_attention_share_over_prevalence():
    interface, pooled = np.array([1, 0, 0, 0], bool), np.array([1, 1, 0, 0], bool)
    measures = interface_measures(interface, np.array([0.5, 0.5, 0, 0]), pooled)
    assert list(measures.values()) == [0.25, 2.0, 1.0]
    assert math.isnan(
        interface_measures(interface & False, np.ones(4), pooled)["interface_enrichment"]
    )

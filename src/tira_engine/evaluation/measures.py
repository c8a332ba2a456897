"""The metrics of `metrics.csv`, computed for many resamples of the patients at once.

`truth` and `scores` are (patients,). `counts` is (resamples, patients), and says how often each
resample drew each patient. Each function gives one value for each resample.
"""

import numpy as np

from tira_engine.core.arrays import Flags, Floats
from tira_engine.evaluation.metrics import weighted_auprc, weighted_auroc

ECE_BINS = 10
SCREENING_SENSITIVITY = 0.95


def weighted_mean(values: Floats | Flags, counts: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(counts @ values / counts.sum(axis=1))


def all_measures(
    truth: Flags, scores: Floats, threshold: float | None, counts: Floats
) -> dict[str, Floats]:
    """Every metric by name. Those that need a threshold are left out if it is None."""
    measures = {
        "auroc": weighted_auroc(truth, scores, counts),
        "auprc": weighted_auprc(truth, scores, counts),
    }
    if threshold is not None:
        sensitivity = weighted_mean(scores[truth] >= threshold, counts[:, truth])
        specificity = weighted_mean(scores[~truth] < threshold, counts[:, ~truth])
        measures["balanced_accuracy"] = (sensitivity + specificity) / 2
        measures |= {"sensitivity": sensitivity, "specificity": specificity}
    measures["ece"] = _ece(truth, scores, counts)
    measures["brier"] = weighted_mean((scores - truth) ** 2, counts)
    return measures | _screening(truth, scores, counts)


def _ece(truth: Flags, scores: Floats, counts: Floats) -> Floats:
    """The expected calibration error: the mean gap between scores and labels, by bin of score."""
    bins = np.minimum((scores * ECE_BINS).astype(int), ECE_BINS - 1)
    gaps = counts @ (np.eye(ECE_BINS)[bins] * (scores - truth)[:, None])
    return np.asarray(np.abs(gaps).sum(axis=1) / counts.sum(axis=1))


def _screening(truth: Flags, scores: Floats, counts: Floats) -> dict[str, Floats]:
    """Specificity and NPV at the highest threshold that keeps 95% of the positives."""
    positives = np.flatnonzero(truth)[np.argsort(-scores[truth])]
    kept = counts[:, positives].cumsum(axis=1)
    enough = kept >= SCREENING_SENSITIVITY * kept[:, -1:] - 1e-9
    thresholds = np.where(kept[:, -1] > 0, scores[positives][enough.argmax(axis=1)], np.nan)
    cleared = counts * (scores < thresholds[:, None])
    with np.errstate(invalid="ignore"):
        specificity = cleared @ ~truth / (counts @ ~truth)
    return {
        "specificity_at_95_sensitivity": np.where(np.isnan(thresholds), np.nan, specificity),
        "npv_at_95_sensitivity": weighted_mean(~truth, cleared),
    }

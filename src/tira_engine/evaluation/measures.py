"""Thresholded, calibration and decision measures.

Like `weighted_auroc`, those that take (R, patients) `counts` give one value for each resample.
"""

import numpy as np
import pandas as pd

from tira_engine.core.arrays import Flags, Floats
from tira_engine.evaluation.metrics import weighted_auroc

ECE_BINS, CURVE_BINS = 10, 5
SCREENING_SENSITIVITY = 0.95
DECISION_THRESHOLDS = np.arange(1, 51) / 100


def weighted_mean(values: Floats | Flags, counts: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(counts @ values / counts.sum(axis=1))


def all_measures(
    truth: Flags, scores: Floats, threshold: float | None, counts: Floats
) -> dict[str, Floats]:
    measures = {"auroc": weighted_auroc(truth, scores, counts)}
    if threshold is not None:
        sensitivity = weighted_mean(scores[truth] >= threshold, counts[:, truth])
        specificity = weighted_mean(scores[~truth] < threshold, counts[:, ~truth])
        measures["balanced_accuracy"] = (sensitivity + specificity) / 2
        measures |= {"sensitivity": sensitivity, "specificity": specificity}
    measures["ece"] = _ece(truth, scores, counts)
    measures["brier"] = weighted_mean((scores - truth) ** 2, counts)
    return measures | _screening(truth, scores, counts)


def _ece(truth: Flags, scores: Floats, counts: Floats) -> Floats:
    bins = np.minimum((scores * ECE_BINS).astype(int), ECE_BINS - 1)
    gaps = counts @ (np.eye(ECE_BINS)[bins] * (scores - truth)[:, None])
    return np.asarray(np.abs(gaps).sum(axis=1) / counts.sum(axis=1))


def _screening(truth: Flags, scores: Floats, counts: Floats) -> dict[str, Floats]:
    """At the highest threshold that keeps 95% of each resample's positives."""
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


def calibration_points(truth: Flags, scores: Floats) -> pd.DataFrame:
    """Mean score and observed share in bins of equally many patients."""
    edges = np.quantile(scores, np.arange(1, CURVE_BINS) / CURVE_BINS)
    bins = pd.DataFrame({"predicted": scores, "observed": truth}).groupby(
        edges.searchsorted(scores)
    )
    return bins.mean().assign(patients=bins.size())


def decision_points(truth: Flags, scores: Floats) -> pd.DataFrame:
    """Net benefit (S26) of acting on the score, and of treating everyone."""
    odds = DECISION_THRESHOLDS / (1 - DECISION_THRESHOLDS)
    worth = np.where(truth, 1, -odds[:, None])
    return pd.DataFrame(
        {
            "threshold": DECISION_THRESHOLDS,
            "net_benefit": (worth * (scores >= DECISION_THRESHOLDS[:, None])).mean(axis=1),
            "treat_all": worth.mean(axis=1),
        }
    )

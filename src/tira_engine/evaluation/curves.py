"""The points of each kind of curve, from (patients,) labels and probabilities."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve, roc_curve

from tira_engine.core.arrays import Flags, Floats

CALIBRATION_BINS = 5
DECISION_THRESHOLDS = np.arange(1, 51) / 100


def roc_points(truth: Flags, scores: Floats) -> pd.DataFrame:
    """The corners of the ROC curve, from calling nobody positive to calling everybody."""
    false_positive_rate, sensitivity, _ = roc_curve(truth, scores)
    return pd.DataFrame({"false_positive_rate": false_positive_rate, "sensitivity": sensitivity})


def precision_recall_points(truth: Flags, scores: Floats) -> pd.DataFrame:
    """Recall and precision at each score, from calling nobody positive to calling everybody."""
    precision, recall, _ = precision_recall_curve(truth, scores)
    return pd.DataFrame({"recall": recall[::-1], "precision": precision[::-1]})


def calibration_points(truth: Flags, scores: Floats) -> pd.DataFrame:
    """The mean score and the share of positives, in bins of equally many patients."""
    edges = np.quantile(scores, np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS)
    bins = pd.DataFrame({"predicted": scores, "observed": truth}).groupby(
        edges.searchsorted(scores)
    )
    return bins.mean().assign(patients=bins.size())


def decision_points(truth: Flags, scores: Floats) -> pd.DataFrame:
    """The net benefit (the paper's Eq. S26) of acting on the score, and of treating everyone."""
    odds = DECISION_THRESHOLDS / (1 - DECISION_THRESHOLDS)
    worth = np.where(truth, 1, -odds[:, None])
    return pd.DataFrame(
        {
            "threshold": DECISION_THRESHOLDS,
            "net_benefit": (worth * (scores >= DECISION_THRESHOLDS[:, None])).mean(axis=1),
            "treat_all": worth.mean(axis=1),
        }
    )


CURVES: dict[str, Callable[[Flags, Floats], pd.DataFrame]] = {
    "roc": roc_points,
    "precision_recall": precision_recall_points,
    "calibration": calibration_points,
    "decision": decision_points,
}

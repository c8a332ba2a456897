"""AUROC, AUPRC and the best threshold, and bootstrap intervals over the patients."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tira_engine.core.arrays import Flags, Floats

RESAMPLES = 10_000
_CHUNK_ELEMENTS = 250_000


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% percentile interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, resampled: Floats) -> "Estimate":
        """The interval from a value's resamples. Those where it is undefined (NaN) are skipped."""
        valid = resampled[np.isfinite(resampled)]
        low, high = np.percentile(valid, [2.5, 97.5]) if len(valid) else (np.nan, np.nan)
        return cls(float(value), float(low), float(high))


def resample_counts(patients: int, resamples: int = RESAMPLES, seed: int = 42) -> Iterator[Floats]:
    """How often each resample drew each patient, in (resamples, patients) blocks."""
    rng = np.random.default_rng(seed)
    block = max(1, _CHUNK_ELEMENTS // patients)
    for start in range(0, resamples, block):
        rows = min(block, resamples - start)
        drawn = rng.integers(0, patients, (rows, patients)) + np.arange(rows)[:, None] * patients
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def bootstrap(
    measure: Callable[[Floats], Mapping[str, Floats]], patients: int
) -> dict[str, Estimate]:
    """Estimates by name, from a function that turns a block of `resample_counts` into values."""
    resampled = [measure(counts) for counts in resample_counts(patients)]
    return {
        name: Estimate.of(value[0], np.concatenate([block[name] for block in resampled]))
        for name, value in measure(np.ones((1, patients))).items()
    }


def weighted_auroc(truth: Flags, scores: Floats, counts: Floats) -> Floats:
    """The AUROC for each row of `counts`, which says how often each patient is counted.

    Tied scores count as half. The scores are sorted once for all rows, which makes this fast.
    """
    negatives = np.flatnonzero(~truth)[np.argsort(scores[~truth])]
    passed = np.zeros((len(counts), len(negatives) + 1))
    np.cumsum(counts[:, negatives], axis=1, out=passed[:, 1:])
    below = np.searchsorted(scores[negatives], scores[truth], "left")
    up_to = np.searchsorted(scores[negatives], scores[truth], "right")
    positives = counts[:, truth]
    wins = (positives * (passed[:, below] + passed[:, up_to])).sum(axis=1) / 2
    with np.errstate(invalid="ignore"):
        return np.asarray(wins / (positives.sum(axis=1) * passed[:, -1]))


def weighted_auprc(truth: Flags, scores: Floats, counts: Floats) -> Floats:
    """The area under the precision-recall curve for each row of `counts`, as average precision.

    That is the mean, over the positive patients, of the precision at each one's score.
    """
    order = np.argsort(-scores)
    # Tied patients are called together, so each positive takes the totals at the end of its tie.
    last = np.searchsorted(-scores[order], -scores[truth], "right") - 1
    called = counts[:, order].cumsum(axis=1)[:, last]
    found = (counts * truth)[:, order].cumsum(axis=1)[:, last]
    positives = counts[:, truth]
    precision = np.divide(found, called, out=np.zeros_like(found), where=called > 0)
    with np.errstate(invalid="ignore"):
        area = (positives * precision).sum(axis=1) / positives.sum(axis=1)
    return np.where(counts[:, ~truth].any(axis=1), area, np.nan)


def auprc(truth: Flags, scores: Floats) -> float:
    """The area under the precision-recall curve. Chance gives the share of positives."""
    return float(weighted_auprc(truth, scores, np.ones((1, len(truth))))[0])


def auroc(truth: Flags, scores: Floats) -> float:
    """The area under the ROC curve. Chance gives 0.5."""
    return float(weighted_auroc(truth, scores, np.ones((1, len(truth))))[0])


def auroc_interval(truth: Flags, scores: Floats) -> Estimate:
    """The AUROC with its 95% bootstrap interval."""

    def measure(counts: Floats) -> dict[str, Floats]:
        return {"auroc": weighted_auroc(truth, scores, counts)}

    return bootstrap(measure, len(truth))["auroc"]


def best_threshold(truth: Flags, scores: Floats, counts: Floats | None = None) -> float:
    """The cut with the best balanced accuracy, halfway between the two scores beside it."""
    levels = np.unique(scores)
    cuts = np.concatenate([levels[:1], (levels[:-1] + levels[1:]) / 2])
    weights = np.ones(len(scores)) if counts is None else counts

    def share_below(members: Flags) -> Floats:
        order = np.argsort(scores[members])
        passed = np.concatenate([[0], np.cumsum(weights[members][order])])
        return np.asarray(passed[np.searchsorted(scores[members][order], cuts)] / passed[-1])

    return float(cuts[np.argmax(share_below(~truth) - share_below(truth))])

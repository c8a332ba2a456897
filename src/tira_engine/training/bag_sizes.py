"""Keeping the number of a patient's tiles from giving away their label.

A bag's mean is noisier the fewer tiles it has, and a network learns to read that. Where one class
has the larger bags, they are thinned for training until both classes have the same sizes.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.stats import mannwhitneyu, rankdata

from tira_engine.cohorts.labels import Patient
from tira_engine.core.notes import Note
from tira_engine.core.tasks import task_named
from tira_engine.evaluation.metrics import auroc
from tira_engine.training.checks import by_class, truth_of

_SIGNIFICANCE = 0.01


def telling_sizes(patients: Sequence[Patient], tiles: Mapping[str, int], task: str) -> Note | None:
    """A note if the patients' numbers of tiles predict their labels for this task."""
    truth = truth_of(patients, task)
    counts = np.array([tiles[patient.id] for patient in patients], float)
    if truth.all() or not truth.any() or not np.ptp(counts):
        return None
    if mannwhitneyu(counts[truth], counts[~truth]).pvalue >= _SIGNIFICANCE:
        return None
    value = max(auroc(truth, counts), auroc(~truth, counts))
    return Note(
        "telling_bag_sizes",
        f"The number of tiles alone told {task_named(task).label} with AUROC {value:.2f}, so for "
        "training, both classes' bags were thinned to the same sizes.",
        task=task,
        auroc=value,
    )


def matched_sizes(
    patients: Sequence[Patient], tiles: Mapping[str, int], task: str
) -> dict[str, int]:
    """Each patient's number of tiles, cut to what the other class has at the same rank."""
    high, low = ([patient.id for patient in members] for members in by_class(patients, task))
    sizes: dict[str, int] = {}
    for own, other in ((high, low), (low, high)):
        ranks = (rankdata([tiles[name] for name in own]) - 0.5) / len(own)
        theirs = np.quantile([tiles[name] for name in other], ranks, method="inverted_cdf")
        sizes |= {name: min(tiles[name], int(n)) for name, n in zip(own, theirs, strict=True)}
    return sizes

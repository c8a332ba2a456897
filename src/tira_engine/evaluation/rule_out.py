"""A site's own rule-out threshold, from its own scored and labelled patients."""

import math
from pathlib import Path

import numpy as np
from scipy.special import betaincinv

from tira_engine.arrays import Flags, Floats
from tira_engine.cohorts.scores import ScoredCohort
from tira_engine.errors import TiraError
from tira_engine.models.card import STARTER_DIR, RuleOut, read_model_card
from tira_engine.models.folder import copy_model
from tira_engine.organs import ORGANS

MIN_POSITIVES = 20
_CONFIDENCE = 0.95


def threshold_for_sensitivity(truth: Flags, scores: Floats, sensitivity: float) -> float:
    """The highest threshold at or above which that share of the positives lie."""
    positives = np.sort(scores[truth])
    return float(positives[len(positives) - math.ceil(sensitivity * len(positives) - 1e-9)])


def fit_rule_out(truth: Flags, scores: Floats, sensitivity: float = 0.95) -> RuleOut:
    if not 0.5 <= sensitivity < 1:
        raise TiraError(
            f"The sensitivity must be from 0.5 to below 1, such as 0.95; not {sensitivity:g}."
        )
    positives = int(truth.sum())
    # With fewer, even the lowest positive score is expected to miss more than the target allows.
    needed = max(MIN_POSITIVES, math.ceil(1 / (1 - sensitivity) - 1e-9))
    if positives < needed or truth.all():
        raise TiraError(
            f"A threshold for {sensitivity:.0%} sensitivity needs at least {needed} MSI-H patients "
            f"and some others. There are {positives} MSI-H and {len(truth) - positives} others."
        )
    threshold = threshold_for_sensitivity(truth, scores, sensitivity)
    caught = math.ceil(sensitivity * positives - 1e-9)
    return RuleOut(
        threshold=threshold,
        target_sensitivity=sensitivity,
        sensitivity=float(np.mean(scores[truth] >= threshold)),
        # The threshold is an order statistic, so its true sensitivity has this beta distribution.
        sensitivity_low=float(betaincinv(caught, positives - caught + 1, 1 - _CONFIDENCE)),
        specificity=float(np.mean(scores[~truth] < threshold)),
        tests_saved=float(np.mean(scores < threshold)),
        patients=len(truth),
        positives=positives,
    )


def calibrate(
    cohort: ScoredCohort, model: Path | str | None, out: Path | str, sensitivity: float = 0.95
) -> RuleOut:
    """Save a copy of a model, or of the starter model, with a rule-out threshold for MSI-H."""
    folder, out = Path(model or STARTER_DIR), Path(out).resolve()
    card = read_model_card(folder)
    cohort.require_unseen(card)
    if partial := cohort.partial:
        raise TiraError(
            f"{partial} of the scores in {cohort.name} are partial. Score the whole slides first."
        )
    if card.organs and (others := cohort.organs & set(ORGANS) - set(card.organs)):
        raise TiraError(
            f"{cohort.name} has slides of an organ that the model gives no call for "
            f"({', '.join(sorted(others))}). Leave them out."
        )
    rule = fit_rule_out(*cohort.labelled("msi"), sensitivity)
    tasks = card.tasks | {"msi": card.tasks["msi"].model_copy(update={"rule_out": rule})}
    copy_model(folder, card.model_copy(update={"name": out.name, "tasks": tasks}), out)
    return rule

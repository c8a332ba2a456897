"""A site's own rule-out threshold, from its own scored and labelled patients."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import betaincinv

from tira_engine.cohorts.scores import ScoredCohort
from tira_engine.core.arrays import Flags, Floats, Ints
from tira_engine.core.errors import TiraError
from tira_engine.core.organs import ORGANS
from tira_engine.models.card import STARTER_DIR, RuleOut, read_model_card
from tira_engine.models.folder import copy_model

MIN_POSITIVES = 20
_CONFIDENCE = 0.95


def threshold_for_sensitivity(
    truth: Flags, scores: Floats, sensitivity: float, counts: Floats | None = None
) -> float:
    """The highest threshold at or above which that share of the positives lie."""
    order = np.argsort(-scores[truth])
    caught = np.cumsum(np.ones(len(order)) if counts is None else counts[truth][order])
    return float(scores[truth][order][np.searchsorted(caught, sensitivity * caught[-1] - 1e-9)])


def fit_rule_out(
    truth: Flags, scores: Floats, sensitivity: float = 0.95, owners: Ints | None = None
) -> RuleOut:
    """The threshold for patients' scores; or for single slides, given each one's `owners` number.

    Slides of one patient are alike, so each patient counts once, shared among their slides.
    """
    if not 0.5 <= sensitivity < 1:
        raise TiraError(
            f"The sensitivity must be from 0.5 to below 1, such as 0.95; not {sensitivity:g}."
        )
    shares = np.ones(len(truth)) if owners is None else 1 / np.bincount(owners)[owners]
    patients, positives = round(shares.sum()), round(shares[truth].sum())
    # With fewer, even the lowest positive score is expected to miss more than the target allows.
    needed = max(MIN_POSITIVES, math.ceil(1 / (1 - sensitivity) - 1e-9))
    if positives < needed or truth.all():
        raise TiraError(
            f"A threshold for {sensitivity:.0%} sensitivity needs at least {needed} MSI-H patients "
            f"and some others. There are {positives} MSI-H and {patients - positives} others."
        )
    # The target must hold whether slides are counted by their shares or each as one.
    threshold = min(
        threshold_for_sensitivity(truth, scores, sensitivity, counts) for counts in (shares, None)
    )
    caught, is_kept = math.ceil(sensitivity * positives - 1e-9), scores >= threshold
    return RuleOut(
        unit="patient" if owners is None else "slide",
        threshold=threshold,
        target_sensitivity=sensitivity,
        sensitivity=float(np.average(is_kept[truth], weights=shares[truth])),
        # The threshold is an order statistic, so its true sensitivity has this beta distribution.
        # Several slides a patient can only narrow it.
        sensitivity_low=float(betaincinv(caught, positives - caught + 1, 1 - _CONFIDENCE)),
        specificity=float(np.average(~is_kept[~truth], weights=shares[~truth])),
        tests_saved=float(np.average(~is_kept, weights=shares)),
        patients=patients,
        positives=positives,
    )


def _fit_on_slides(cohort: ScoredCohort, sensitivity: float) -> RuleOut:
    rows = cohort.slides.assign(label=cohort.labels("msi", cohort.slides["patient"]))
    rows = rows.dropna(subset=["msi", "label"])
    truth, owners = rows["label"].to_numpy() == 1, rows["patient"].factorize()[0]
    return fit_rule_out(truth, rows["msi"].to_numpy(float), sensitivity, owners)


def calibrate(
    cohort: ScoredCohort, model: Path | str | None, out: Path | str, sensitivity: float = 0.95
) -> RuleOut:
    """Save a copy of a model, or of the starter model, with rule-out thresholds for MSI-H.

    A mean of slides varies less than one slide does, so each gets its own threshold. The one for
    single slides is returned, unless the table has only patients' scores.
    """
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
    # An out-of-fold score is of a patient's slides as one bag, and has their mean beside it.
    means = cohort.slides["msi_slide_mean"].fillna(cohort.slides["msi"])
    averaged = replace(cohort, slides=cohort.slides.assign(msi=means))
    by_patient = fit_rule_out(*averaged.labelled("msi"), sensitivity)
    rule = by_patient if cohort.is_by_patient else _fit_on_slides(cohort, sensitivity)
    rules = {"rule_out": rule, "patient_rule_out": None if rule is by_patient else by_patient}
    tasks = card.tasks | {"msi": card.tasks["msi"].model_copy(update=rules)}
    copy_model(folder, card.model_copy(update={"name": out.name, "tasks": tasks}), out)
    return rule

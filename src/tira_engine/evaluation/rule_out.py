"""A site's own rule-out threshold, from its own scored and labelled patients."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.special import betaincinv

from tira_engine.cohorts.scores import ScoredCohort
from tira_engine.core.arrays import Flags, Floats, Ints
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.organs import ORGANS
from tira_engine.models.card import STARTER_DIR, ModelCard, RuleOut, read_model_card
from tira_engine.models.folder import Model, copy_model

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
    """The highest threshold that keeps this share of the positives, and how well it does.

    The scores are patients', unless `owners` gives a patient's number for each: then they are
    single slides'. Slides of one patient are alike, so together they count as one.
    """
    if not 0.5 <= sensitivity < 1:
        text = f"The sensitivity must be from 0.5 to below 1, such as 0.95; not {sensitivity:g}."
        raise TiraError(Note("bad_sensitivity", text, sensitivity=sensitivity))
    shares = np.ones(len(truth)) if owners is None else 1 / np.bincount(owners)[owners]
    patients, positives = round(shares.sum()), round(shares[truth].sum())
    # With fewer, even the lowest positive score is expected to miss more than the target allows.
    needed = max(MIN_POSITIVES, math.ceil(1 / (1 - sensitivity) - 1e-9))
    if positives < needed or truth.all():
        text = (
            f"A threshold for {sensitivity:.0%} sensitivity needs at least {needed} positive "
            f"patients and some others. There are {positives} and {patients - positives}."
        )
        raise TiraError(Note("too_few_positives", text, needed=needed, positives=positives))
    # The sensitivity must be reached both when patients are counted and when slides are.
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


def _fit_on_patients(cohort: ScoredCohort, task: str, sensitivity: float) -> RuleOut:
    # An out-of-fold score pools a patient's slides into one bag. But the threshold is applied to
    # the mean of the slides' scores, which such a table has in a column of its own.
    means = cohort.slides[f"{task}_slide_mean"].fillna(cohort.slides[task])
    averaged = replace(cohort, slides=cohort.slides.assign(**{task: means}))
    return fit_rule_out(*averaged.labelled(task), sensitivity)


def _fit_on_slides(cohort: ScoredCohort, task: str, sensitivity: float) -> RuleOut:
    labels = cohort.labels(task, cohort.slides["patient"])
    scores = cohort.slides[task].to_numpy(float)
    known = ~np.isnan(labels) & ~np.isnan(scores)
    owners = cohort.slides["patient"][known].factorize()[0]
    return fit_rule_out(labels[known] == 1, scores[known], sensitivity, owners)


def calibrate(
    cohort: ScoredCohort,
    model: Model | Path | str | None,
    out: Path | str,
    sensitivity: float = 0.95,
    task: str | None = None,
) -> RuleOut:
    """Save a copy of a model with rule-out thresholds that are fitted to a site's own patients.

    The mean of a patient's slides varies less than one slide does, so single slides and patients
    each get a threshold.

    Args:
        cohort: The model's scores of the site's patients, from `read_scores`.
        model: The model or its folder, or None for the starter model.
        out: The new folder for the copy.
        sensitivity: The share of positive patients to keep, from 0.5 to below 1.
        task: The task to calibrate. By default, the model's main task.

    Returns:
        The threshold for single slides, with its sensitivity and specificity. If the table has
        only patients' scores, the one for patients.

    Raises:
        TiraError: If there are too few positive patients, or the scores are partial, of another
            model or organ, or of patients that the model was trained on.
    """
    folder = model.folder if isinstance(model, Model) else Path(model or STARTER_DIR)
    card, out = read_model_card(folder), Path(out).resolve()
    cohort.require_unseen(card)
    _require_whole_slides_of_its_organs(cohort, card)
    task = task_of(card, task)
    read_as = next((name for name in cohort.tasks if name.casefold() == task.casefold()), None)
    if read_as is None:
        text = f"No labels and scores of {task} were read, but of {', '.join(cohort.tasks)}."
        raise TiraError(Note("no_scores_for_task", text, task=task))
    by_patient = _fit_on_patients(cohort, read_as, sensitivity)
    rule = by_patient if cohort.is_by_patient else _fit_on_slides(cohort, read_as, sensitivity)
    rules = {"rule_out": rule, "patient_rule_out": None if rule is by_patient else by_patient}
    tasks = card.tasks | {task: card.tasks[task].model_copy(update=rules)}
    copy_model(folder, card.model_copy(update={"name": out.name, "tasks": tasks}), out)
    return rule


def task_of(card: ModelCard, name: str | None) -> str:
    """The model's task of this name, in any case; or its main task, if the name is None."""
    for task in card.tasks:
        if name is None or task.casefold() == name.casefold():
            return task
    text = f"{card.name} does not score {name}. Its tasks are: {', '.join(card.tasks)}."
    raise TiraError(Note("not_a_task_of_model", text, task=str(name)))


def _require_whole_slides_of_its_organs(cohort: ScoredCohort, card: ModelCard) -> None:
    if partial := cohort.partial:
        text = (
            f"{partial} of the scores in {cohort.name} are partial. Score the whole slides first."
        )
        raise TiraError(Note("partial_scores", text, count=partial))
    others = ", ".join(sorted(cohort.organs & set(ORGANS) - set(card.organs)))
    if card.organs and others:
        text = (
            f"{cohort.name} has slides of an organ that the model gives no call for ({others}). "
            "Leave them out."
        )
        raise TiraError(Note("scores_of_other_organ", text, organs=others))

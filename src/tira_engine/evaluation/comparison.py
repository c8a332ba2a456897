"""Tables of results for one cohort, as scored by one or more models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from tira_engine.cohorts.scores import ENRICHMENT, ScoredCohort
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tasks import task_named
from tira_engine.evaluation import measures
from tira_engine.evaluation.curves import CURVES
from tira_engine.evaluation.metrics import bootstrap, weighted_auroc

Row = dict[str, object]
Models = Mapping[str, ScoredCohort]


def evaluate(
    models: Mapping[str, ScoredCohort] | Sequence[ScoredCohort] | ScoredCohort,
) -> dict[str, pd.DataFrame]:
    """Measure how well scores agree with the labels, by patient and for each task.

    Intervals are the 95% percentiles of 10,000 seeded resamples of the patients.

    Args:
        models: Scores from `read_scores`, by the name of their model. Without names, they are
            numbered. Several models are also compared in pairs, on the patients that they share.

    Returns:
        Tables by name. "metrics" has a row for each model, task and metric, with its `value`,
        `low` and `high`. "roc", "precision_recall", "calibration" and "decision" hold the points
        that `plot_evaluation` draws. "differences" needs several models, and "enrichment" needs
        the slides' descriptors.

    Raises:
        TiraError: If a model was trained on one of the patients, or no task has both classes.
    """
    if isinstance(models, ScoredCohort):
        models = {"model": models}
    elif not isinstance(models, Mapping):
        models = {f"model {number}": one for number, one in enumerate(models, 1)}
    for cohort in models.values():
        cohort.require_unseen()
    # A model's threshold was chosen on its out-of-fold scores, so they would flatter it.
    fair = {k: replace(c, thresholds={}) if c.is_out_of_fold else c for k, c in models.items()}
    metrics = pd.DataFrame(metric_rows(fair))
    if metrics.empty:
        text = "The scored patients are all of one class, so nothing can be measured."
        raise TiraError(Note("one_class", text))
    tables = {
        "metrics": metrics,
        "differences": pd.DataFrame(difference_rows(models)),
        "enrichment": pd.DataFrame(enrichment_rows(models)),
        **{kind: curve_points(models, kind) for kind in CURVES},
    }
    return {name: table for name, table in tables.items() if not table.empty}


def _labelled(models: Models) -> Iterator[tuple[str, str, Flags, Floats]]:
    """Each model and task whose patients are of both classes, with their labels and scores."""
    for model, cohort in models.items():
        for task in cohort.tasks:
            truth, scores = cohort.labelled(task)
            if truth.any() and not truth.all():
                yield model, task, truth, scores


def metric_rows(models: Models) -> Iterator[Row]:
    """The rows of `metrics.csv`."""
    for model, task, truth, scores in _labelled(models):
        measure = partial(measures.all_measures, truth, scores, models[model].thresholds.get(task))
        about = {"model": model, "patients": len(truth), "positives": int(truth.sum())}
        for metric, estimate in bootstrap(measure, len(truth)).items():
            yield {"task": task, "metric": metric, **asdict(estimate), **about}


def curve_points(models: Models, kind: str) -> pd.DataFrame:
    """The points of one kind of curve, for every model and task."""
    curves = [
        CURVES[kind](truth, scores).assign(task=task, model=model)
        for model, task, truth, scores in _labelled(models)
    ]
    return pd.concat(curves) if curves else pd.DataFrame()


def _shared(first: ScoredCohort, second: ScoredCohort, column: str) -> pd.DataFrame:
    """Both models' values of a column, for the patients who have both."""
    values = [cohort.by_patient(column) for cohort in (first, second)]
    return pd.concat(values, axis=1, join="inner", keys=["first", "second"])


def _auroc_gap(truth: Flags, pair: Floats, counts: Floats) -> dict[str, Floats]:
    first, second = (weighted_auroc(truth, scores, counts) for scores in pair.T)
    return {"auroc": first - second}


def difference_rows(models: Models) -> Iterator[Row]:
    """For each pair of models and each task of both, the paired difference in AUROC."""
    for first, second in combinations(models, 2):
        for task in (task for task in models[first].tasks if task in models[second].tasks):
            pair = _shared(models[first], models[second], task)
            labels = models[first].labels(task, pair.index)
            truth, scores = labels[~np.isnan(labels)] == 1, pair[~np.isnan(labels)].to_numpy()
            if truth.any() and not truth.all():
                gap = bootstrap(partial(_auroc_gap, truth, scores), len(truth))["auroc"]
                about = {"model": first, "minus": second, "patients": len(truth)}
                yield {"task": task, "metric": "auroc", **asdict(gap), **about}


def _mean(values: Floats, counts: Floats) -> dict[str, Floats]:
    return {"mean": measures.weighted_mean(values, counts)}


def enrichment_rows(models: Models) -> Iterator[Row]:
    """Each model's mean interface enrichment, and each pair's mean difference in it.

    There is a row for all patients, and one for the positive patients of each task.
    """
    series = [(model, "", cohort.by_patient(ENRICHMENT)) for model, cohort in models.items()]
    for first, second in combinations(models, 2):
        pair = _shared(models[first], models[second], ENRICHMENT)
        series.append((first, second, pair["first"] - pair["second"]))
    for model, minus, values in series:
        groups = {"Overall": np.ones(len(values), bool)}
        for task in models[model].tasks:
            groups[task_named(task).positive] = models[model].labels(task, values.index) == 1
        for group, members in groups.items():
            if count := int(members.sum()):
                mean = bootstrap(partial(_mean, values.to_numpy(float)[members]), count)["mean"]
                about = {"model": model, "minus": minus, "patients": count}
                yield {"group": group, **asdict(mean), **about}

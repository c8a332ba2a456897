"""Tables of results for one or more models' scores of one cohort."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd

from tira_engine.cohorts.scores import ENRICHMENT, ScoredCohort
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.tasks import POSITIVE_NAMES, TASKS
from tira_engine.evaluation import measures
from tira_engine.evaluation.metrics import bootstrap, weighted_auroc

Row = dict[str, object]
Models = Mapping[str, ScoredCohort]
CURVES = {"calibration": measures.calibration_points, "decision": measures.decision_points}


def evaluate(models: Models) -> dict[str, pd.DataFrame]:
    """The tables that these scores allow, by name. Models are compared on shared patients."""
    for cohort in models.values():
        cohort.require_unseen()
    # A model's threshold was chosen on its own out-of-fold scores, which would flatter it.
    fair = {k: replace(c, thresholds={}) if c.is_out_of_fold else c for k, c in models.items()}
    metrics = pd.DataFrame(metric_rows(fair))
    if metrics.empty:
        raise TiraError("The scored patients are all of one class, so nothing can be measured.")
    tables = {
        "metrics": metrics,
        "differences": pd.DataFrame(difference_rows(models)),
        "enrichment": pd.DataFrame(enrichment_rows(models)),
        **{kind: curve_points(models, kind) for kind in CURVES},
    }
    return {name: table for name, table in tables.items() if not table.empty}


def _labelled(models: Models) -> Iterator[tuple[str, str, Flags, Floats]]:
    for model, cohort in models.items():
        for task in TASKS:
            truth, scores = cohort.labelled(task)
            if truth.any() and not truth.all():
                yield model, task, truth, scores


def metric_rows(models: Models) -> Iterator[Row]:
    for model, task, truth, scores in _labelled(models):
        measure = partial(measures.all_measures, truth, scores, models[model].thresholds.get(task))
        about = {"model": model, "patients": len(truth), "positives": int(truth.sum())}
        for metric, estimate in bootstrap(measure, len(truth)).items():
            yield {"task": task, "metric": metric, **asdict(estimate), **about}


def curve_points(models: Models, kind: str) -> pd.DataFrame:
    curves = [
        CURVES[kind](truth, scores).assign(task=task, model=model)
        for model, task, truth, scores in _labelled(models)
    ]
    return pd.concat(curves) if curves else pd.DataFrame()


def _shared(first: ScoredCohort, second: ScoredCohort, column: str) -> pd.DataFrame:
    values = [cohort.by_patient(column) for cohort in (first, second)]
    return pd.concat(values, axis=1, join="inner", keys=["first", "second"])


def _auroc_gap(truth: Flags, pair: Floats, counts: Floats) -> dict[str, Floats]:
    first, second = (weighted_auroc(truth, scores, counts) for scores in pair.T)
    return {"auroc": first - second}


def difference_rows(models: Models) -> Iterator[Row]:
    for first, second in combinations(models, 2):
        for task in TASKS:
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
    """Each model's mean interface enrichment, and each pair's mean difference, by subgroup."""
    series = [(model, "", cohort.by_patient(ENRICHMENT)) for model, cohort in models.items()]
    for first, second in combinations(models, 2):
        pair = _shared(models[first], models[second], ENRICHMENT)
        series.append((first, second, pair["first"] - pair["second"]))
    for model, minus, values in series:
        groups = {"Overall": np.ones(len(values), bool)}
        groups |= {POSITIVE_NAMES[t]: models[model].labels(t, values.index) == 1 for t in TASKS}
        for group, members in groups.items():
            if count := int(members.sum()):
                mean = bootstrap(partial(_mean, values.to_numpy(float)[members]), count)["mean"]
                yield {
                    "group": group,
                    **asdict(mean),
                    "model": model,
                    "minus": minus,
                    "patients": count,
                }

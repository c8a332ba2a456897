"""`read_scores`, which takes results in memory as well as score tables."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from tira_engine.cohorts.labels import Labels, require_labels
from tira_engine.cohorts.score_reading import read_score_table
from tira_engine.cohorts.scores import ENRICHMENT, ScoredCohort
from tira_engine.export.score_table import score_row, tasks_of
from tira_engine.models.folder import Model
from tira_engine.prediction.result import Prediction


def read_scores(
    scores: Iterable[Prediction] | Prediction | Model | Path | str | pd.DataFrame, labels: Labels
) -> ScoredCohort:
    """Join one model's scores to the patients' labels, for `evaluate` and `calibrate`.

    Args:
        scores: The results of `predict`; a model or its folder, for its held-out scores; or a
            table, as a file or a DataFrame. A table needs a `slide` or `patient` column, and a
            column of probabilities that is named for each task.
        labels: The patients, from `read_labels`. Their tasks are the ones that are read.

    Returns:
        The scores by patient. Its `account()` lists the rows and patients that were left out.

    Raises:
        TiraError: If none of the tasks is scored, a score is no probability, the rows are of
            several models, or no row belongs to a labelled patient.
    """
    require_labels(labels)
    if isinstance(scores, Model):
        return read_score_table(scores.folder, labels)
    if isinstance(scores, Path | str | pd.DataFrame):
        return read_score_table(scores, labels)
    results = [scores] if isinstance(scores, Prediction) else list(scores)
    tasks = tasks_of(results)
    rows = [
        score_row(one, tasks) | {ENRICHMENT: one.descriptors.get(ENRICHMENT)} for one in results
    ]
    return read_score_table(pd.DataFrame(rows), labels)

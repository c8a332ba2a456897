"""What a model folder records of its training: the cards, and the out-of-fold scores."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
import pandas as pd

from tira_engine.arrays import Flags, Floats, Ints
from tira_engine.cohorts.cases import Case
from tira_engine.cohorts.labels import Patient
from tira_engine.evaluation.metrics import auroc_interval, best_threshold
from tira_engine.evaluation.rule_out import threshold_for_sensitivity
from tira_engine.models.card import ModelCard, TaskCard, TrainingCard
from tira_engine.models.records import FILE_SEPARATOR
from tira_engine.tasks import TASKS
from tira_engine.training.settings import TrainSettings


def task_cards(
    patients: Sequence[Patient], scores: Floats, sensitivity: float | None
) -> dict[str, TaskCard]:
    """A task whose labels are absent or all alike was not learnt, and gets no card or score."""
    cards = {}
    for column, task in enumerate(TASKS):
        labels = np.array([patient.label(task) for patient in patients], float)
        is_known = ~np.isnan(labels)
        truth = labels[is_known] == 1
        if truth.any() and not truth.all():
            cards[task] = _task_card(truth, scores[is_known, column], sensitivity)
    return cards


def _task_card(truth: Flags, scores: Floats, sensitivity: float | None) -> TaskCard:
    estimate = auroc_interval(truth, scores)
    return TaskCard(
        threshold=threshold_for_sensitivity(truth, scores, sensitivity)
        if sensitivity
        else best_threshold(truth, scores),
        auroc=estimate.value,
        auroc_low=estimate.low,
        auroc_high=estimate.high,
        patients=len(truth),
        positives=int(truth.sum()),
    )


def training_card(
    patients: Sequence[Patient], reference: str | None, samples: int, settings: TrainSettings
) -> TrainingCard:
    return TrainingCard(
        patients=tuple(patient.id for patient in patients),
        cohorts=dict(Counter(patient.cohort or "" for patient in patients)),
        reference=reference,
        stage1_samples=samples,
        settings=asdict(settings),
        software=f"napari-tira {version('napari-tira')}",
    )


def out_of_fold(
    cases: Sequence[Case], folds: Ints, scores: Floats, card: ModelCard
) -> pd.DataFrame:
    """Each patient's held-out score and fold, and the names of their files."""
    ids = [case.patient.id for case in cases]
    files = [FILE_SEPARATOR.join(path.stem for path in case.files) for case in cases]
    learnt = {task: scores[:, i] if task in card.tasks else np.nan for i, task in enumerate(TASKS)}
    return pd.DataFrame(
        {"slide": ids, "patient": ids, "status": "ok", **learnt, "fold": folds + 1, "files": files}
    )

"""What a model folder records of its training: the cards, and the out-of-fold scores."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
import pandas as pd

from tira_engine.cohorts.cases import Case
from tira_engine.cohorts.labels import Patient
from tira_engine.core.arrays import Flags, Floats, Ints
from tira_engine.core.tasks import TASKS
from tira_engine.evaluation.metrics import auroc_interval, best_threshold
from tira_engine.evaluation.rule_out import threshold_for_sensitivity
from tira_engine.models.card import ModelCard, TaskCard, TrainingCard
from tira_engine.models.records import FILE_SEPARATOR
from tira_engine.training.checks import labelled
from tira_engine.training.survey import Survey


def task_cards(
    patients: Sequence[Patient], scores: Floats, sensitivity: float | None
) -> dict[str, TaskCard]:
    """A task whose labels are absent or all alike was not learnt, and gets no card or score."""
    cards = {}
    for column, task in enumerate(TASKS):
        truth, known = labelled(patients, task, scores[:, column])
        if truth.any() and not truth.all():
            cards[task] = _task_card(truth, known, sensitivity)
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


def training_card(survey: Survey) -> TrainingCard:
    return TrainingCard(
        patients=tuple(patient.id for patient in survey.patients),
        cohorts=dict(Counter(patient.cohort or "" for patient in survey.patients)),
        reference=survey.reference,
        stage1_samples=len(survey.samples),
        settings=asdict(survey.settings),
        software=f"napari-tira {version('napari-tira')}",
        notes={note.code: str(note) for note in survey.notes},
    )


def out_of_fold(
    cases: Sequence[Case], folds: Ints, scores: Floats, card: ModelCard
) -> pd.DataFrame:
    """Each patient's held-out score and fold, and the names of their files."""
    ids = [case.patient.id for case in cases]
    files = [FILE_SEPARATOR.join(path.stem for path in case.files) for case in cases]
    learnt = {task: scores[:, i] if task in card.tasks else np.nan for i, task in enumerate(TASKS)}
    table = pd.DataFrame({"slide": ids, "patient": ids, "status": "ok", **learnt})
    return table.assign(fold=folds + 1, slides=[len(case.files) for case in cases], files=files)

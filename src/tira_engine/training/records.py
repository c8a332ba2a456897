"""What a model folder records of its training: the cards, and the out-of-fold scores."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
import pandas as pd

from tira_engine.core.arrays import Ints
from tira_engine.core.tasks import TASKS
from tira_engine.evaluation.metrics import auroc_interval
from tira_engine.models.card import ModelCard, TaskCard, TrainingCard
from tira_engine.models.records import FILE_SEPARATOR
from tira_engine.training.checks import labelled
from tira_engine.training.survey import Survey
from tira_engine.training.thresholds import HeldOut, patient_threshold, slide_threshold


def task_cards(held_out: Sequence[HeldOut], sensitivity: float | None) -> dict[str, TaskCard]:
    """A task whose labels are absent or all alike was not learnt, and gets no card or score."""
    patients, cards = [one.patient for one in held_out], {}
    bags, means = np.stack([(one.bag, one.slide_mean) for one in held_out], axis=1)
    has_means = any(len(one.slides) > 1 for one in held_out)
    for column, task in enumerate(TASKS):
        truth, known = labelled(patients, task, bags[:, column])
        if truth.all() or not truth.any():
            continue
        estimate = auroc_interval(truth, known)
        for_means = patient_threshold(patients, means, task, sensitivity) if has_means else None
        cards[task] = TaskCard(
            threshold=slide_threshold(held_out, task, sensitivity),
            patient_threshold=for_means,
            auroc=estimate.value,
            auroc_low=estimate.low,
            auroc_high=estimate.high,
            patients=len(truth),
            positives=int(truth.sum()),
        )
    return cards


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
    survey: Survey, folds: Ints, held_out: Sequence[HeldOut], card: ModelCard
) -> pd.DataFrame:
    """Each patient's held-out score as one bag, the threshold for such, their fold and files."""
    cases, ids = survey.cases, [patient.id for patient in survey.patients]
    scores = np.stack([one.bag for one in held_out])
    learnt = {task: scores[:, i] if task in card.tasks else np.nan for i, task in enumerate(TASKS)}
    thresholds = {
        f"{task}_threshold": patient_threshold(
            survey.patients, scores, task, survey.settings.sensitivity
        )
        for task in card.tasks
    }
    return pd.DataFrame({"slide": ids, "patient": ids, "status": "ok", **learnt}).assign(
        fold=folds + 1,
        slides=[len(case.files) for case in cases],
        files=[FILE_SEPARATOR.join(path.stem for path in case.files) for case in cases],
        msi_slide_mean=[one.slide_mean[0] for one in held_out],
        **thresholds,
    )

"""What a model folder records of its training: the cards, and the out-of-fold scores."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version

import numpy as np
import pandas as pd

from tira_engine.core.arrays import Flags, Floats, Ints
from tira_engine.evaluation.metrics import auprc, auroc_interval
from tira_engine.models.card import ModelCard, TaskCard, TrainingCard
from tira_engine.models.records import FILE_SEPARATOR
from tira_engine.training.checks import labelled
from tira_engine.training.settings import TrainSettings
from tira_engine.training.survey import Survey
from tira_engine.training.thresholds import HeldOut, patient_threshold, slide_threshold


def held_out_scores(
    held_out: Sequence[HeldOut], tasks: Sequence[str]
) -> dict[str, tuple[Flags, Floats]]:
    """Each learnt task's labels and held-out scores. A task without labels was not learnt."""
    patients, bags = [one.patient for one in held_out], np.stack([one.bag for one in held_out])
    found = {task: labelled(patients, task, bags[:, column]) for column, task in enumerate(tasks)}
    return {task: pair for task, pair in found.items() if len(pair[0])}


def task_cards(held_out: Sequence[HeldOut], settings: TrainSettings) -> dict[str, TaskCard]:
    """The results and thresholds of each task that was learnt."""
    patients, cards = [one.patient for one in held_out], {}
    means = np.stack([one.slide_mean for one in held_out])
    has_means = any(len(one.slides) > 1 for one in held_out)
    for task, (truth, scores) in held_out_scores(held_out, settings.tasks).items():
        estimate = auroc_interval(truth, scores)
        for_means = patient_threshold(patients, means, task, settings) if has_means else None
        cards[task] = TaskCard(
            threshold=slide_threshold(held_out, task, settings),
            patient_threshold=for_means,
            auroc=estimate.value,
            auroc_low=estimate.low,
            auroc_high=estimate.high,
            # Rounding in its sum can take a perfect AUPRC a hair over 1.
            auprc=min(1.0, auprc(truth, scores)),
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
    """The table `out_of_fold.csv`: each patient's held-out scores, fold, files and labels."""
    cases, patients = survey.cases, survey.patients
    bags, means = np.stack([(one.bag, one.slide_mean) for one in held_out], axis=1)
    columns = {task: card.outputs.index(task) for task in card.tasks}
    ids = [patient.id for patient in patients]
    table: dict[str, object] = {"slide": ids, "patient": ids, "status": "ok"}
    table |= dict.fromkeys(card.outputs, np.nan) | {t: bags[:, n] for t, n in columns.items()}
    table |= {"fold": folds + 1, "slides": [len(case.files) for case in cases]}
    table["files"] = [FILE_SEPARATOR.join(path.stem for path in case.files) for case in cases]
    for task, column in columns.items():
        table[f"{task}_slide_mean"] = means[:, column]
        table[f"{task}_threshold"] = patient_threshold(patients, bags, task, survey.settings)
        table[f"{task}_label"] = np.array([patient.label(task) for patient in patients], float)
    return pd.DataFrame(table)

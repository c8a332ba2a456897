"""A model's thresholds, each fitted on the unit that it is applied to.

Training pools all of a patient's slides into one bag. But `predict` calls single slides, and
`patients.csv` their mean, and those scatter differently.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tira_engine.cohorts.cases import Case
from tira_engine.cohorts.labels import Patient
from tira_engine.core.arrays import Flags, Floats
from tira_engine.evaluation.metrics import best_threshold
from tira_engine.evaluation.rule_out import threshold_for_sensitivity
from tira_engine.models.mil import MilNetwork
from tira_engine.training.checks import labelled
from tira_engine.training.data import TrainingData
from tira_engine.training.settings import TrainSettings
from tira_engine.training.stage2 import score_patients
from tira_engine.training.store import BagStore, pooled_views


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A patient's held-out scores: (tasks,) of their whole `bag`, (slides, tasks) of each slide.

    `tiles` has each slide's number of tiles, by which their mean is weighted.
    """

    patient: Patient
    bag: Floats
    slides: Floats
    tiles: Sequence[int]

    @property
    def slide_mean(self) -> Floats:
        return np.asarray(np.average(self.slides, axis=0, weights=self.tiles))


def score_held_out(
    network: MilNetwork,
    store: BagStore,
    cases: Sequence[Case],
    data: TrainingData,
    settings: TrainSettings,
) -> Iterator[HeldOut]:
    scores = score_patients(network, store, [case.patient for case in cases])
    for case, score in zip(cases, scores, strict=True):
        if len(case.files) == 1:
            yield HeldOut(case.patient, score, score[None], [1])
            continue
        slides, tiles = [], []
        for number, bag in enumerate(data.bags(case)):
            pooled = pooled_views([replace(bag, views=None)], data.tissue, settings.pooled_tissue)
            # A slide with nothing to pool gets no score from `predict` either.
            if len(pooled.fields):
                slides.append(Patient(f"{case.patient.id}\0{number}"))
                tiles.append(bag.tiling.total)
                store.add(slides[-1].id, pooled)
        yield HeldOut(case.patient, score, score_patients(network, store, slides), tiles)


def patient_threshold(
    patients: Sequence[Patient], scores: Floats, task: str, settings: TrainSettings
) -> float:
    """The threshold for one score for each patient. `scores` has a column for each task."""
    truth, known = labelled(patients, task, scores[:, settings.tasks.index(task)])
    return _fitted(truth, known, settings.sensitivity)


def slide_threshold(held_out: Sequence[HeldOut], task: str, settings: TrainSettings) -> float:
    """The threshold for single slides. Each patient counts once, shared among their slides."""
    owners = [one.patient for one in held_out for _ in one.slides]
    shares = np.array([1 / len(one.slides) for one in held_out for _ in one.slides])
    scores = np.concatenate([one.slides for one in held_out])[:, settings.tasks.index(task)]
    truth, known = labelled(owners, task, scores)
    return _fitted(truth, known, settings.sensitivity, labelled(owners, task, shares)[1])


def _fitted(
    truth: Flags, scores: Floats, sensitivity: float | None, shares: Floats | None = None
) -> float:
    if sensitivity:
        return threshold_for_sensitivity(truth, scores, sensitivity, shares)
    return best_threshold(truth, scores, shares)

"""Checks before training: tasks and stage 1 targets that cannot be learnt, or that leak a label.

The notes go into the model's card, so none of them names a patient.
"""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from tira_engine.cohorts.labels import Patient
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS, task_named
from tira_engine.evaluation.metrics import auroc
from tira_engine.training.settings import TrainSettings

# A finding is taken for real if chance alone gives it once in this many cohorts.
_RARE = 10_000


def usable_targets(
    values: Floats, patients: Sequence[Patient], settings: TrainSettings, *, from_table: bool
) -> tuple[Flags, list[Note]]:
    """Which stage 1 targets to keep, and notes on the others.

    `values` has a column for each target, a row for each patient, and then one for each window of
    the unlabelled slides. Only targets `from_table` can be a label under another name.
    """
    known = (~np.isnan(values)).sum(axis=0)
    blank = known < 2
    columns = values[: len(patients)].T
    is_label = np.array(
        [from_table and _is_a_label(one, patients, settings.tasks) for one in columns], bool
    )
    keep = ~blank & ~is_label
    cause = "" if from_table else " Spatial ones need whole slides with coordinates."
    findings = {
        "blank_targets": (blank, "Stage 1 targets without values were left out: {}." + cause),
        "label_targets": (is_label, "Stage 1 targets that repeat a label were left out: {}."),
        "sparse_targets": (
            keep & (2 * known < len(patients)),
            "Stage 1 targets that under half of the patients have: {}." + cause,
        ),
    }
    notes = [
        Note(code, text.format(", ".join(names)), targets=names)
        for code, (which, text) in findings.items()
        if (names := tuple(compress(settings.targets, which)))
    ]
    if not keep.any():
        text = (
            f"No stage 1 target is left. {' '.join(notes)} Give other measurements, or train the "
            "method abmil, which needs none."
        )
        raise TiraError(Note("no_stage1_targets", text))
    return keep, notes


def _is_a_label(values: Floats, patients: Sequence[Patient], tasks: Sequence[str]) -> bool:
    """Whether one cutoff on the values gives every patient's label, as a copy of it would."""
    for task in tasks:
        truth, known = labelled(patients, task, values)
        could_be_chance = math.comb(len(truth), int(truth.sum())) < 2 * _RARE
        if not could_be_chance and abs(auroc(truth, known) - 0.5) > 0.5 - 1e-9:
            return True
    return False


def labelled(patients: Sequence[Patient], task: str, values: Floats) -> tuple[Flags, Floats]:
    """The labels and values of the patients who have both."""
    labels = np.array([patient.label(task) for patient in patients], float)
    is_known = ~np.isnan(labels) & ~np.isnan(values)
    return labels[is_known] == 1, values[is_known]


def truth_of(patients: Sequence[Patient], task: str) -> Flags:
    """Which patients are positive. All of them must have the task's label."""
    return np.array([patient.label(task) for patient in patients], bool)


def by_class(patients: Sequence[Patient], task: str) -> list[list[Patient]]:
    """The positive patients, and then the negative ones."""
    return [[p for p in patients if p.label(task) == label] for label in (True, False)]


def unlearnable_tasks(
    patients: Sequence[Patient], tasks: Sequence[str], folds: int
) -> tuple[list[str], list[Note]]:
    """The tasks beside the main one that have too few patients of a class, and a note on them."""
    counts = {task: list(map(len, by_class(patients, task))) for task in tasks[1:]}
    too_few = [task for task, sizes in counts.items() if min(sizes) < folds]
    # Many tables have MSI alone. Nobody who trains with the defaults on one expects a TMB score.
    told = [task for task in too_few if sum(counts[task]) or tasks != DEFAULT_TASKS]
    text = " ".join(
        f"{task.label} was not learnt and gets no score: {counts[task.name][0]} patients are "
        f"{task.positive} and {counts[task.name][1]} are not, where {folds} of each are needed."
        for task in map(task_named, told)
    )
    return too_few, [Note("task_not_learnt", text, tasks=tuple(told))] if told else []


def ablation_notes(settings: TrainSettings) -> list[Note]:
    """A note if the projector is trained without the one loss that keeps it from collapsing.

    MMD and weight decay, which are then all that act on it, are least for a constant output.
    """
    if not (settings.stage1_targets and settings.stage1_learning_rate):
        return []
    text = (
        "Without topology supervision, the projector may give every tile the same vector. The "
        "model then has no biology-guided attention either."
    )
    return [Note("projector_may_collapse", text)] if "topology" in settings.without else []

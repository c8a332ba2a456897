"""What the training patients cannot teach, or would give away, found before anything is fitted.

The notes go into the model's card, so none of them names a patient.
"""

import math
from collections.abc import Sequence

import numpy as np

from tira_engine.cohorts.labels import Patient
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tasks import POSITIVE_NAMES, TASKS
from tira_engine.evaluation.metrics import auroc

# A finding is taken for real if chance alone gives it once in this many cohorts.
_RARE = 10_000


def usable_targets(
    names: Sequence[str], values: Floats, patients: Sequence[Patient], *, from_table: bool
) -> tuple[Flags, list[Note]]:
    """Which stage 1 targets to keep. `values` has a row a patient, and then one a window."""
    known = (~np.isnan(values)).sum(axis=0)
    blank = known < 2
    columns = values[: len(patients)].T
    is_label = np.array([from_table and _is_a_label(one, patients) for one in columns], bool)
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
        Note(code, text.format(", ".join(np.array(names)[which])))
        for code, (which, text) in findings.items()
        if which.any()
    ]
    if len(names) and not keep.any():
        raise TiraError(
            f"No stage 1 target is left. {' '.join(notes)} Give other measurements as "
            "--descriptors, or train --method abmil."
        )
    return keep, notes


def _is_a_label(values: Floats, patients: Sequence[Patient]) -> bool:
    """Whether one cutoff sorts all patients by a label, as a copy of it or its score would."""
    for task in TASKS:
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


def unlearnable_tmb(patients: Sequence[Patient], folds: int) -> Note | None:
    """Says so if TMB has labels, but too few of one class. Too few for MSI stop the training."""
    labels = [patient.tmb for patient in patients]
    high, low = labels.count(True), labels.count(False)
    if min(high, low) >= folds or not high + low:
        return None
    return Note(
        "task_not_learnt",
        f"TMB was not learnt and gets no score: {high} patients are {POSITIVE_NAMES['tmb']} and "
        f"{low} are not, where {folds} of each are needed.",
    )

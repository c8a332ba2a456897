"""Score tables, joined to labels with one score a patient."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tira_engine.arrays import Flags, Floats
from tira_engine.cohorts.labels import PATIENT_COLUMNS, SLIDE_COLUMNS, Labels, Patient
from tira_engine.errors import TiraError
from tira_engine.tables import Table, key_of, read_table
from tira_engine.tasks import TASKS


@dataclass(frozen=True, eq=False)
class ScoredCohort:
    """`slides` has a row a scored slide: its `patient` id, its `weight` and each task's score."""

    name: str
    patients: Mapping[str, Patient]
    slides: pd.DataFrame
    model_ids: frozenset[str] = frozenset()
    unmatched: tuple[str, ...] = ()
    unscored: tuple[str, ...] = ()

    def by_patient(self, column: str) -> "pd.Series[float]":
        """Each patient's value: the mean over their slides that have one, by tile count."""
        rows = self.slides.dropna(subset=column)
        weighted = (rows[column] * rows["weight"]).groupby(rows["patient"]).sum()
        return weighted / rows.groupby("patient")["weight"].sum()

    def labelled(self, task: str) -> tuple[list[str], Flags, Floats]:
        """Ids, labels and scores of the patients who have both."""
        scores = self.by_patient(task)
        ids = [name for name in scores.index if self.patients[name].label(task) is not None]
        truth = np.array([self.patients[name].label(task) for name in ids], bool)
        return ids, truth, scores[ids].to_numpy(float)

    def account(self) -> list[str]:
        left_out = {
            "Rows that match no patient": self.unmatched,
            "Rows with no score": self.unscored,
        }
        return [f"{what} ({len(ids)}): {', '.join(ids)}" for what, ids in left_out.items() if ids]


def read_scores(path: Path | str, labels: Labels) -> ScoredCohort:
    """Read `scores.csv`, `out_of_fold.csv`, or any table of names with an `msi` probability."""
    table = read_table(path, (*SLIDE_COLUMNS, *PATIENT_COLUMNS, *TASKS, "status"))
    names = table.cells[table.find(*SLIDE_COLUMNS) or table.require(*PATIENT_COLUMNS)]
    if names.duplicated().any():
        raise table.error(names.index[names.duplicated()][0], str(names.name), "is listed twice")
    table.require("msi")
    frame = pd.DataFrame({task: _probabilities(table, task) for task in TASKS}, index=names.index)
    scored = frame.notna().any(axis=1)
    if status := table.find("status"):
        scored &= table.cells[status].map(key_of) == "ok"
    patients = [labels.patient_of(name) for name in names]
    matched = np.array([patient is not None for patient in patients])
    frame["patient"] = [patient.id if patient else "" for patient in patients]
    frame["weight"] = np.nan_to_num(_numbers(table, "tiles_total"), nan=1).clip(min=1)
    frame["partial"] = _numbers(table, "partial")
    if not (scored & matched).any():
        example = next(iter(labels.patients.values())).id
        raise TiraError(
            f"No scored row of {table.name} belongs to a labelled patient. A name such as "
            f"'{names.iloc[0]}' must begin with an id such as '{example}'."
        )
    model = table.find("model_id")
    return ScoredCohort(
        name=table.name,
        patients={patient.id: patient for patient in patients if patient},
        slides=frame[scored & matched],
        model_ids=frozenset(table.cells[model][scored] if model else ()),
        unmatched=tuple(names[~matched]),
        unscored=tuple(names[~scored]),
    )


def _numbers(table: Table, name: str) -> Floats:
    column = table.find(name)
    return table.numbers(column) if column else np.full(len(table.cells), np.nan)


def _probabilities(table: Table, task: str) -> Floats:
    values = _numbers(table, task)
    for line in table.cells.index[(values < 0) | (values > 1)]:
        raise table.error(line, table.require(task), "is not a probability between 0 and 1")
    return values

"""Score tables, joined to labels with one score a patient."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from tira_engine.cohorts.labels import (
    PATIENT_COLUMNS,
    SLIDE_COLUMNS,
    Labels,
    Patient,
    is_normal_tissue,
)
from tira_engine.cohorts.score_rows import NAMESAKES, patients_of_rows, why_unscored
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.names import simplified
from tira_engine.core.notes import Note
from tira_engine.core.tasks import TASKS
from tira_engine.models.card import MODEL_FILE, ModelCard, read_model_card
from tira_engine.models.records import OUT_OF_FOLD_FILE
from tira_engine.tables.table import Table, read_table

ENRICHMENT = "interface_enrichment"
_OTHER_NAMES_OF_MSI = ("prob", "probability", "score", "msi score", "msi probability")


@dataclass(frozen=True, eq=False)
class ScoredCohort:
    """`slides` has a row a scored slide: its `patient` id, its `weight` and each task's score.

    If `is_by_patient`, a row may instead be a patient's score over several slides.
    `patients_without_score` says why, for each labelled patient who has no row there.
    """

    name: str
    patients: Mapping[str, Patient]
    slides: pd.DataFrame
    thresholds: Mapping[str, float]
    model_ids: frozenset[str] = frozenset()
    unmatched: tuple[str, ...] = ()
    unscored: tuple[str, ...] = ()
    normal: tuple[str, ...] = ()
    is_out_of_fold: bool = False
    organs: frozenset[str] = frozenset()
    namesakes: tuple[str, ...] = ()
    patients_without_score: Mapping[str, str] = field(default_factory=dict)
    is_by_patient: bool = False

    def by_patient(self, column: str) -> "pd.Series[float]":
        """Each patient's value: the mean over their slides that have one, by tile count."""
        rows = self.slides.dropna(subset=column)
        shares = rows["weight"] / rows.groupby("patient")["weight"].transform("sum")
        return (rows[column] * shares).groupby(rows["patient"]).sum()

    def labels(self, task: str, ids: Iterable[str]) -> Floats:
        """1, 0 or NaN for each patient."""
        return np.array([self.patients[name].label(task) for name in ids], float)

    def labelled(self, task: str) -> tuple[Flags, Floats]:
        """Labels and scores of the patients who have both."""
        scores = self.by_patient(task)
        labels = self.labels(task, scores.index)
        return labels[~np.isnan(labels)] == 1, scores.to_numpy(float)[~np.isnan(labels)]

    def account(self) -> list[str]:
        """Every labelled patient and every row that could not be used."""
        unlabelled = [p.id for p in self.patients.values() if p.msi is None and p.tmb is None]
        left_out = {
            "Labelled patients without a score": [
                f"{patient} ({why})" for patient, why in self.patients_without_score.items()
            ],
            "Patients without a label": unlabelled,
            NAMESAKES: self.namesakes,
            "Rows that match no patient": self.unmatched,
            "Rows with no score": self.unscored,
            "Rows of normal tissue": self.normal,
        }
        lines = [f"{what} ({len(ids)}): {', '.join(ids)}" for what, ids in left_out.items() if ids]
        return lines + ([f"Partial scores: {self.partial}."] if self.partial else [])

    @property
    def partial(self) -> int:
        return int((self.slides["partial"] == 1).sum())

    def require_unseen(self, card: ModelCard | None = None) -> None:
        """Refuse scores of patients that the model learnt from, and those of another model."""
        if card and (other := self.model_ids - {card.weights_id}):
            raise TiraError(
                f"{self.name} was scored by another model ({', '.join(sorted(other))}) than "
                f"{card.name} ({card.weights_id}). Name the right one with --model."
            )
        trained = {name.casefold() for name in card.training.patients} if card else set()
        files = {name.casefold() for name in card.training.files} if card else set()
        ids = self.slides["patient"]
        listed = ids.str.casefold().isin(trained) | self.slides["name"].str.casefold().isin(files)
        # Without its records, only the id of the weights shows a table to be the model's own.
        is_vouched_for = bool(card and card.training.unchecked and self.model_ids)
        if self.is_out_of_fold and card and not listed.all() and not is_vouched_for:
            raise TiraError(f"{self.name} is not that of {card.name}. Name its model with --model.")
        # A row that `tira predict` marked is no held-out score, whatever columns were added to it.
        flattered = (self.slides["trained_on"] == 1) | (listed & (not self.is_out_of_fold))
        seen = sorted(set(ids[flattered]))
        if seen:
            raise TiraError(
                f"{len(seen)} of the patients in {self.name} were used to train the model, so "
                f"their scores flatter it: {', '.join(seen[:10])}. Leave them out, or evaluate "
                f"the {OUT_OF_FOLD_FILE} in the model's .records folder."
            )

    def unchecked(self, card: ModelCard | None = None) -> Note | None:
        """Says so, if `require_unseen` could have missed some of the model's training patients."""
        if self.is_out_of_fold:
            return None
        if card:
            return card.training.unchecked
        if self.slides["trained_on"].notna().all():
            return None
        return Note(
            "training_patients_unknown",
            "Overlap with the model's training patients could not be checked. Name the model, "
            "with its .records folder beside it.",
        )


def read_scores(path: Path | str, labels: Labels) -> ScoredCohort:
    """Read `scores.csv`, `out_of_fold.csv`, or any table of names with an `msi` probability."""
    path = Path(path)
    table = read_table(path, (*SLIDE_COLUMNS, *PATIENT_COLUMNS, *TASKS, "status"))
    names = table.cells[table.find(*SLIDE_COLUMNS) or table.require(*PATIENT_COLUMNS)]
    if names.duplicated().any():
        raise table.error(names.index[names.duplicated()][0], str(names.name), "is listed twice")
    frame = _values(table).assign(name=names)
    patients, namesakes = patients_of_rows(table, names, frame["msi"], labels)
    frame["patient"] = [patient.id if patient else "" for patient in patients]
    frame[ENRICHMENT] = _enrichment(path, table, names)
    scored, matched = frame[list(TASKS)].notna().any(axis=1), frame["patient"] != ""
    if status := table.find("status"):
        scored &= table.cells[status].map(simplified) == "ok"
    if not scored.any():
        raise TiraError(
            f"No scored row is in {table.name}: all are blank, or their status is not ok."
        )
    normal = names.map(is_normal_tissue)
    used = scored & matched & ~normal & ~namesakes
    if not used.any():
        raise TiraError(
            f"No scored row of {table.name} belongs to a labelled patient. A name such as "
            f"'{names.iloc[0]}' must begin with an id such as '{next(iter(labels.patients))}'."
        )
    model, organ = table.find("model_id"), table.find("organ")
    model_ids = frozenset(table.cells[model][scored] if model else ())
    if len(model_ids) > 1:
        raise TiraError(f"{table.name} mixes the scores of several models. Keep one a table.")
    return ScoredCohort(
        name=table.name,
        patients={patient.id: patient for patient in patients if patient},
        slides=frame[used],
        thresholds=_thresholds(path, table),
        model_ids=model_ids,
        unmatched=tuple(names[~matched & ~namesakes]),
        unscored=tuple(names[~scored]),
        normal=tuple(names[normal]),
        is_out_of_fold=table.find("fold") is not None,
        organs=frozenset(table.cells[organ][used]) - {""} if organ and model else frozenset(),
        namesakes=tuple(names[namesakes]),
        patients_without_score=why_unscored(table, frame, used, namesakes, labels),
        is_by_patient=_is_by_patient(table, names, used),
    )


def _is_by_patient(table: Table, names: "pd.Series[str]", used: "pd.Series[bool]") -> bool:
    """Whether some row may be a patient's score over several slides."""
    patient = table.find(*PATIENT_COLUMNS)
    if patient and (counts := table.find("slides")):
        return not (table.cells[counts][used] == "1").all()
    is_named_by_patient = patient is not None and names.equals(table.cells[patient])
    return is_named_by_patient and (names.name == patient or table.find("fold") is not None)


def _values(table: Table) -> pd.DataFrame:
    columns = {"msi": table.find("msi") or table.require("msi", *_OTHER_NAMES_OF_MSI)}
    frame = pd.DataFrame({"msi": np.nan, "tmb": np.nan}, index=table.cells.index)
    for task, column in (columns | {"tmb": table.find("tmb") or ""}).items():
        if column:
            frame[task] = table.numbers(column)
            for line in frame.index[(frame[task] < 0) | (frame[task] > 1)]:
                raise table.error(line, column, "is not a probability between 0 and 1")
    weight = np.nan_to_num(table.optional_numbers("tiles_total"), nan=1).clip(min=1)
    flags = {name: table.optional_numbers(name) for name in ("partial", "trained_on")}
    means = table.optional_numbers("msi_slide_mean")
    return frame.assign(weight=weight, msi_slide_mean=means, **flags)


def _thresholds(path: Path, table: Table) -> dict[str, float]:
    """The thresholds for patients: those in the rows, or of an old model folder around them."""
    if path.name == OUT_OF_FOLD_FILE and path.with_name(MODEL_FILE).is_file():
        return {task: card.threshold for task, card in read_model_card(path.parent).tasks.items()}
    given = {
        task: table.optional_numbers(table.find(f"{task}_patient_threshold") or f"{task}_threshold")
        for task in TASKS
    }
    distinct = {task: np.unique(values[~np.isnan(values)]) for task, values in given.items()}
    return {task: float(values[0]) for task, values in distinct.items() if len(values) == 1}


def _enrichment(path: Path, scores: Table, names: "pd.Series[str]") -> Floats:
    """From the descriptors that `tira predict` wrote beside its scores, or from their table."""
    beside = path.with_name("descriptors.csv")
    if path.name != "scores.csv" or not beside.is_file():
        return scores.optional_numbers(ENRICHMENT)
    table = read_table(beside, ("slide", ENRICHMENT))
    slides = table.cells[table.require("slide")]
    values = dict(zip(slides, table.optional_numbers(ENRICHMENT), strict=True))
    return np.array([values.get(name, np.nan) for name in names])

"""A model's scores, joined to the patients' labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tira_engine.cohorts.labels import Patient, left_out
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tasks import task_named
from tira_engine.models.card import ModelCard
from tira_engine.models.records import OUT_OF_FOLD_FILE

ENRICHMENT = "interface_enrichment"


@dataclass(frozen=True, eq=False, repr=False)
class ScoredCohort:
    """One model's scores with the patients' labels, as `read_scores` returns them.

    Attributes:
        name: What messages call the score table.
        tasks: The tasks that were read from it.
        patients: Each patient who has a row in it, by id.
        slides: The rows that are used, with the columns `slide`, `patient` (the id), `weight`
            (the slide's tiles) and each task's probability.
        thresholds: Each task's threshold for a patient's score, if the table records one.
        model_ids: The id of the model that scored them, if the table records it.
        unmatched: The rows that belong to no patient.
        unscored: The rows without a score.
        normal: The rows whose TCGA barcode is of a sample without tumor.
        is_out_of_fold: Whether these are a model's held-out scores of its own training patients.
        organs: The organs that the slides were scored as.
        namesakes: The rows whose slides share a name, so that it tells no patient.
        patients_without_score: The reason, for each labelled patient who has no row in `slides`.
        is_by_patient: Whether a row may be a patient's score over several slides.
    """

    name: str
    tasks: tuple[str, ...]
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

    def __repr__(self) -> str:
        tasks = ", ".join(task_named(task).label for task in self.tasks)
        patients = self.slides["patient"].nunique()
        return f"<ScoredCohort of {patients} patients, {len(self.slides)} rows: {tasks}>"

    def by_patient(self, column: str) -> "pd.Series[float]":
        """Each patient's mean of a column, such as a task's, weighted by their slides' tiles."""
        rows = self.slides.dropna(subset=column)
        shares = rows["weight"] / rows.groupby("patient")["weight"].transform("sum")
        return (rows[column] * shares).groupby(rows["patient"]).sum()

    def labels(self, task: str, ids: Iterable[str]) -> Floats:
        """Each of these patients' label: 1, 0, or NaN where it is unknown."""
        return np.array([self.patients[name].label(task) for name in ids], float)

    def labelled(self, task: str) -> tuple[Flags, Floats]:
        """The (patients,) labels and (patients,) scores of those who have both."""
        scores = self.by_patient(task)
        labels = self.labels(task, scores.index)
        return labels[~np.isnan(labels)] == 1, scores.to_numpy(float)[~np.isnan(labels)]

    def account(self) -> list[Note]:
        """Every labelled patient and every row that could not be used."""
        unlabelled = [patient.id for patient in self.patients.values() if not patient.labels]
        unscored = [f"{patient} ({why})" for patient, why in self.patients_without_score.items()]
        namesakes = "Rows left out as namesakes, until a table ties each to its patient"
        notes = [
            *left_out("no_score", "Labelled patients without a score", unscored),
            *left_out("no_label", "Patients without a label", unlabelled),
            *left_out("namesake_rows", namesakes, self.namesakes),
            *left_out("stray_rows", "Rows that match no patient", self.unmatched),
            *left_out("unscored_rows", "Rows with no score", self.unscored),
            *left_out("normal_rows", "Rows of normal tissue", self.normal),
        ]
        if self.partial:
            text = f"Partial scores: {self.partial}."
            notes.append(Note("partial_scores", text, count=self.partial))
        return notes

    @property
    def partial(self) -> int:
        """How many of the scores rest on a sample of their slide's tiles."""
        return int((self.slides["partial"] == 1).sum())

    def require_unseen(self, card: ModelCard | None = None) -> None:
        """Refuse scores of patients that the model was trained on, unless they were held out.

        Given the model's card, this also refuses the scores of any other model.
        """
        if card and (other := ", ".join(sorted(self.model_ids - {card.weights_id}))):
            text = (
                f"{self.name} was scored by another model ({other}) than {card.name} "
                f"({card.weights_id})."
            )
            raise TiraError(Note("scores_of_other_model", text, model_id=other))
        trained = {name.casefold() for name in card.training.patients} if card else set()
        files = {name.casefold() for name in card.training.files} if card else set()
        ids = self.slides["patient"]
        listed = ids.str.casefold().isin(trained) | self.slides["slide"].str.casefold().isin(files)
        # A model without its records knows no patients. Then the table's model id has to do.
        is_vouched_for = bool(card and card.training.unchecked and self.model_ids)
        if self.is_out_of_fold and card and not listed.all() and not is_vouched_for:
            text = f"{self.name} is not that of {card.name}."
            raise TiraError(Note("scores_of_other_model", text))
        # A row marked `trained_on` is no held-out score, even if a `fold` column was added to it.
        flattered = (self.slides["trained_on"] == 1) | (listed & (not self.is_out_of_fold))
        if seen := sorted(set(ids[flattered])):
            text = (
                f"{len(seen)} of the patients in {self.name} were used to train the model, so "
                f"their scores flatter it: {', '.join(seen[:10])}. Leave them out, or evaluate "
                f"the {OUT_OF_FOLD_FILE} in the model's .records folder."
            )
            raise TiraError(Note("scores_of_training_patients", text, count=len(seen)))

    def unchecked(self, card: ModelCard | None = None) -> Note | None:
        """A note, if `require_unseen` could have missed some of the model's training patients."""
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

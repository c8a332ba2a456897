"""The runs of a study: each trains one model, and scores the targets with it.

A run's folder is named with a fingerprint of its settings, labels and files. So a finished run is
found again, and a changed one gets a new folder.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import pandas as pd
from filelock import FileLock

from tira_engine.cohorts.cases import Case, Cohort
from tira_engine.core.names import safe_name
from tira_engine.core.progress import OnProgress, quiet
from tira_engine.models.card import MODEL_FILE
from tira_engine.models.folder import Model, load_model
from tira_engine.models.records import OUT_OF_FOLD_FILE, read_rows, records_file
from tira_engine.storage.fingerprint import Shaped, work_fingerprint
from tira_engine.study.inputs import Inputs, Transfer
from tira_engine.study.plan import RANDOM_REFERENCE, Plan
from tira_engine.study.target_scores import score_cases
from tira_engine.tables.table import write_table
from tira_engine.training.data import TrainingData
from tira_engine.training.ensemble import train
from tira_engine.training.settings import TrainSettings
from tira_engine.training.stage2 import assign_folds

# The paper compares these two closely, and runs no other method on its further sources.
PAIR = ("tira", "abmil")
_NEEDS_REFERENCE = ("suppression", "mmd", RANDOM_REFERENCE)


def file_listing(cases: Sequence[Case]) -> list[object]:
    """The patient, name, size and date of each feature file, for a fingerprint."""
    stats = ((case, path, path.stat()) for case in cases for path in case.files)
    return [(c.patient.id, path.name, stat.st_size, stat.st_mtime_ns) for c, path, stat in stats]


def _files_id(cohort: Cohort) -> str:
    return work_fingerprint(file_listing(cohort.cases))[:8]


def run_id(settings: TrainSettings, cohort: Cohort, data_identity: str) -> str:
    """Eight characters that change with anything that would change a run's model.

    They are in the names of finished runs, so the same inputs must give them in every release.
    That is why the patients have a fixed shape here. It names the tasks, so the settings need not.
    """
    patients = [
        Shaped(
            "Patient",
            {"id": patient.id}
            | {task: patient.label(task) for task in cohort.tasks}
            | {"cohort": patient.cohort, "hospital": patient.hospital},
        )
        for patient in (case.patient for case in cohort.cases)
    ]
    files = file_listing(cohort.cases)
    return work_fingerprint(replace(settings, tasks=()), patients, files, data_identity)[:8]


@dataclass(frozen=True, eq=False)
class Run:
    """One `variant` on one transfer. A variant is a method, or TIRA with one part changed.

    With `validation` ("nested" or "hospital"), the run scores no targets. It trains a whole model
    without each fold of the source, and scores that fold with it.
    """

    transfer: Transfer
    variant: str
    settings: TrainSettings
    folder: Path
    validation: str = ""

    def __str__(self) -> str:
        parts = (self.transfer.encoder, self.transfer.source, self.variant, self.validation)
        return ", ".join(part for part in parts if part)

    @property
    def model_folder(self) -> Path:
        return self.folder / safe_name(self.variant)

    def score_files(self) -> dict[str, Path]:
        """The run's score table of each cohort, beginning with the source's held-out scores."""
        if self.validation:
            return {self.transfer.source: self.folder / OUT_OF_FOLD_FILE}
        targets = {
            name: self.folder / f"{safe_name(name)}-{_files_id(cohort)}.csv"
            for name, cohort in self.transfer.targets.items()
        }
        return {self.transfer.source: records_file(self.model_folder)} | targets

    def untrained_models(self) -> int:
        """How many of the run's models are not yet on disk."""
        outer = map(self._outer_folder, range(self.settings.folds))
        folders = outer if self.validation else [self.model_folder]
        return sum(not (folder / MODEL_FILE).is_file() for folder in folders)

    def _outer_folder(self, fold: int) -> Path:
        return self.folder / f"outer-{fold + 1}"

    def is_finished(self) -> bool:
        card = [] if self.validation else [self.model_folder / MODEL_FILE]
        return all(path.is_file() for path in (*card, *self.score_files().values()))

    def finish(self, on_progress: OnProgress = quiet) -> None:
        """Do what is missing. A second process that wants the same run waits for this one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            if not self.is_finished():
                (self._cross_validate if self.validation else self._transfer)(on_progress)

    def _model(self, data: TrainingData, folder: Path, on_progress: OnProgress) -> Model:
        if (folder / MODEL_FILE).is_file():
            return load_model(folder)
        about = f"Trained on {self.transfer.source} in a study."
        return train(
            data,
            folder,
            self.settings,
            description=about,
            plots=not self.validation,
            on_progress=on_progress,
        )

    def _transfer(self, on_progress: OnProgress) -> None:
        data, files = self.transfer.data, self.score_files()
        model = self._model(data, self.model_folder, on_progress)
        for name, cohort in self.transfer.targets.items():
            if not files[name].is_file():
                scores = score_cases(
                    model,
                    cohort.cases,
                    data,
                    self.settings,
                    on_progress,
                    with_interface=self.variant in PAIR,
                )
                write_table(scores.assign(**self._bag_thresholds()), files[name])

    def _bag_thresholds(self) -> dict[str, str]:
        """A study scores a patient as one bag. The thresholds for that are in the records."""
        rows = read_rows(records_file(self.model_folder)).filter(like="_threshold")
        return {column: rows[column].iloc[0] for column in rows.columns}

    def _cross_validate(self, on_progress: OnProgress) -> None:
        """Score each fold with a model of which no part, not even stage 1, has seen it."""
        data, parts = self.transfer.data, []
        by_hospital = self.validation == "hospital"
        outer = replace(self.settings, split_by="hospital" if by_hospital else "patient")
        folds = assign_folds([case.patient for case in data.cohort.cases], outer)
        for fold in sorted(set(folds.tolist())):
            inside = tuple(compress(data.cohort.cases, folds != fold))
            held_out = tuple(compress(data.cohort.cases, folds == fold))
            folder = self._outer_folder(fold)
            cohort = replace(data.cohort, cases=inside)
            model = self._model(replace(data, cohort=cohort), folder, on_progress)
            scores = score_cases(model, held_out, data, self.settings, on_progress)
            parts.append(scores[["patient", *self.settings.tasks]].assign(fold=fold + 1))
        write_table(pd.concat(parts), self.folder / OUT_OF_FOLD_FILE)


def planned_runs(plan: Plan, inputs: Inputs, out: Path) -> Iterator[Run]:
    """Every run of the study.

    As in the paper, each method runs on each encoder. Ablations, validation and further sources
    use the first encoder alone.
    """
    pair = [method for method in PAIR if method in plan.methods] or plan.methods[:1]
    has_reference = plan.sources[plan.source].reference is not None
    ablations = [a for a in plan.ablations if has_reference or a not in _NEEDS_REFERENCE]
    for encoder in plan.encoders:
        transfer = inputs.transfer(encoder, plan.source)
        yield from (_run(plan, transfer, method, out) for method in dict.fromkeys(plan.methods))
        if encoder == plan.encoder:
            if "tira" in plan.methods:
                yield from (_run(plan, transfer, part, out) for part in dict.fromkeys(ablations))
            for validation in dict.fromkeys(plan.validation):
                yield from (_run(plan, transfer, method, out, validation) for method in pair)
    for source in list(plan.sources)[1:]:
        transfer = inputs.transfer(plan.encoder, source)
        yield from (_run(plan, transfer, method, out) for method in pair)


def _run(plan: Plan, transfer: Transfer, variant: str, out: Path, validation: str = "") -> Run:
    data, settings = transfer.data, plan.settings(transfer.source, variant)
    settings = replace(settings, targets=transfer.selected or settings.targets)
    data.require_enough_for(settings)
    patients = [case.patient for case in data.cohort.cases]
    assign_folds(
        patients, replace(settings, split_by="hospital") if validation == "hospital" else settings
    )
    name = "-".join(
        filter(None, (variant, validation, run_id(settings, data.cohort, data.identity())))
    )
    folder = out / "runs" / safe_name(transfer.encoder) / safe_name(transfer.source) / name
    return Run(transfer, variant, settings, folder, validation)

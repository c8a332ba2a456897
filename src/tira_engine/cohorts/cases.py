"""Joining feature files to the patients of a label table."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tira_engine.bags.inputs import find_inputs
from tira_engine.cohorts.labels import (
    Labels,
    Patient,
    class_counts,
    is_normal_tissue,
    left_out,
    require_labels,
)
from tira_engine.core.errors import TiraError
from tira_engine.core.names import as_typed, unnumbered
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS, task_named

_NAMESAKES = "Files that share a name, left out until each is renamed for its patient"


@dataclass(frozen=True)
class Case:
    """A patient with their feature files, one for each slide."""

    patient: Patient
    files: tuple[Path, ...]


@dataclass(frozen=True, repr=False)
class Cohort:
    """The patients who can be trained on, and the files and patients that were left out.

    Attributes:
        cases: The patients who have both features and a label for the main task, sorted by id.
        files_without_patient: Files whose name matches no patient.
        patients_without_files: Patients of the label table who have no feature file.
        patients_without_label: Patients with files, but without a label for the main task.
        files_of_normal_tissue: Files whose TCGA barcode is of a sample without tumor.
        namesakes: Files that share their name with another, so that it tells no patient.
        label_columns: The label table's columns of ids, labels and cohorts.
        tasks: The names of the tasks. The first is the main task.
    """

    cases: tuple[Case, ...]
    files_without_patient: tuple[str, ...] = ()
    patients_without_files: tuple[str, ...] = ()
    patients_without_label: tuple[str, ...] = ()
    files_of_normal_tissue: tuple[str, ...] = ()
    namesakes: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()
    tasks: tuple[str, ...] = DEFAULT_TASKS

    def __repr__(self) -> str:
        return f"<Cohort of {self.account()[0]}>"

    def labels(self) -> Labels:
        """The cohort's patients, for matching the rows of other tables against."""
        patients = {case.patient.id.casefold(): case.patient for case in self.cases}
        return Labels(patients, tasks=self.tasks)

    def account(self) -> list[Note]:
        """The class counts, and then every file and patient that could not be used."""
        patients, files = len(self.cases), sum(len(case.files) for case in self.cases)
        counts = class_counts((case.patient for case in self.cases), self.tasks)
        summary = f"{patients} patients, {files} files. {counts}."
        unlabelled = f"Patients without a label for {task_named(self.tasks[0]).label}"
        return [
            Note("cohort_counts", summary, patients=patients, files=files),
            *left_out("stray_files", "Files that match no patient", self.files_without_patient),
            *left_out("normal_files", "Files of normal tissue", self.files_of_normal_tissue),
            *left_out("namesake_files", _NAMESAKES, self.namesakes),
            *left_out("no_files", "Patients without a feature file", self.patients_without_files),
            *left_out("no_label", unlabelled, self.patients_without_label),
        ]


def feature_files(paths: Path | str | Iterable[Path | str]) -> list[Path]:
    """The feature files at these paths, or in these folders. Finding none is an error."""
    listed = [Path(paths)] if isinstance(paths, Path | str) else list(map(Path, paths))
    files = [item.path for item in find_inputs(listed) if item.kind == "features"]
    if not files:
        text = f"There are no feature files in {', '.join(map(str, listed))}."
        raise TiraError(Note("no_feature_files", text))
    return files


def gather_cohort(features: Path | str | Iterable[Path | str], labels: Labels) -> Cohort:
    """Give each feature file to the patient whose id, or listed slide, begins the file's name.

    Args:
        features: A feature file or a folder of them, or several. No file is opened yet.
        labels: The patients, from `read_labels`.

    Returns:
        The patients who have files and a label for the main task. Its `account()` lists the rest.

    Raises:
        TiraError: If there are no feature files, or none belongs to a labelled patient.
    """
    require_labels(labels)
    files: defaultdict[Patient | None, list[Path]] = defaultdict(list)
    normal, found = [], feature_files(features)
    namesakes = _namesakes(found, labels)
    for path in found:
        if is_normal_tissue(path.stem):
            normal.append(path.name)
        elif path not in namesakes:
            files[labels.patient_of(path.stem)].append(path)
    strays = files.pop(None, [])
    patients, main = sorted(labels.patients.values(), key=lambda p: p.id), labels.tasks[0]
    cohort = Cohort(
        cases=tuple(Case(p, tuple(files[p])) for p in patients if p in files and main in p.labels),
        files_without_patient=tuple(path.name for path in strays),
        patients_without_files=tuple(p.id for p in patients if p not in files),
        patients_without_label=tuple(p.id for p in patients if p in files and main not in p.labels),
        files_of_normal_tissue=tuple(normal),
        namesakes=tuple(path.name for path in found if path in namesakes),
        label_columns=labels.columns,
        tasks=labels.tasks,
    )
    if not cohort.cases:
        raise _nobody_left(cohort, patients[0].id)
    return cohort


def _namesakes(files: Sequence[Path], labels: Labels) -> set[Path]:
    """The files whose name does not say whose they are, because another slide had it too.

    These are files of one name in several folders, and pairs such as `001` and `001 (2)`, unless
    the table lists `001 (2)`. Which slide of a pair kept the plain name was chance.
    """
    names = {path: as_typed(path.stem).casefold() for path in files}
    shared = {name for name, count in Counter(names.values()).items() if count > 1}
    for name in names.values():
        if unnumbered(name) != name and labels.patient_of(name) is None:
            shared |= {name, unnumbered(name)}
    return {path for path, name in names.items() if name in shared}


def _nobody_left(cohort: Cohort, example_id: str) -> TiraError:
    if cohort.namesakes:
        text = f"No patient is left. {_NAMESAKES}: {', '.join(cohort.namesakes[:10])}."
        return TiraError(Note("namesake_files", text, count=len(cohort.namesakes)))
    strays, task = cohort.files_without_patient, task_named(cohort.tasks[0])
    text = (
        f"No feature file belongs to a patient with a label for {task.label}. A file's name must "
        f"begin with its patient's id, such as {example_id}."
    )
    example = f" A file is named {strays[0]}." if strays else ""
    return TiraError(Note("no_labelled_files", text + example, task=task.name))

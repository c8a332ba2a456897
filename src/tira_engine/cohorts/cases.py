"""Joining feature files to the patients of a label table."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tira_engine.bags.inputs import find_inputs
from tira_engine.cohorts.labels import Labels, Patient, class_counts, is_normal_tissue
from tira_engine.core.errors import TiraError
from tira_engine.core.names import as_typed, unnumbered
from tira_engine.core.tasks import TASKS

_NAMESAKES = "Files that share a name, left out until each is renamed for its patient"


@dataclass(frozen=True)
class Case:
    patient: Patient
    files: tuple[Path, ...]


@dataclass(frozen=True)
class Cohort:
    """The patients who have both features and an MSI label, and whatever was left over."""

    cases: tuple[Case, ...]
    files_without_patient: tuple[str, ...] = ()
    patients_without_files: tuple[str, ...] = ()
    patients_without_label: tuple[str, ...] = ()
    files_of_normal_tissue: tuple[str, ...] = ()
    namesakes: tuple[str, ...] = ()
    label_columns: tuple[str, ...] = ()

    def account(self) -> list[str]:
        """Class counts, and every file and patient that could not be used."""
        patients = [case.patient for case in self.cases]
        files = sum(len(case.files) for case in self.cases)
        counts = "; ".join(class_counts(patients, task) for task in TASKS)
        left_over = {
            "Files that match no patient": self.files_without_patient,
            "Files of normal tissue": self.files_of_normal_tissue,
            _NAMESAKES: self.namesakes,
            "Patients without a feature file": self.patients_without_files,
            "Patients without an MSI label": self.patients_without_label,
        }
        return [
            f"{len(patients)} patients, {files} files. {counts}.",
            *(f"{what} ({len(ids)}): {', '.join(ids)}" for what, ids in left_over.items() if ids),
        ]


def feature_files(paths: Sequence[Path]) -> list[Path]:
    files = [item.path for item in find_inputs(paths) if item.kind == "features"]
    if not files:
        named = ", ".join(map(str, paths))
        raise TiraError(f"There are no feature files in {named}. Make them with `tira embed`.")
    return files


def _namesakes(files: Sequence[Path], labels: Labels) -> set[Path]:
    """The files whose name does not say whose they are, because another slide had it too.

    Those are one name in several folders, and `001` with `001 (2)` unless the table lists the
    latter. Which of them kept the plain name was chance.
    """
    names = {path: as_typed(path.stem).casefold() for path in files}
    shared = {name for name, count in Counter(names.values()).items() if count > 1}
    for name in names.values():
        if unnumbered(name) != name and labels.patient_of(name) is None:
            shared |= {name, unnumbered(name)}
    return {path for path, name in names.items() if name in shared}


def gather_cohort(features: Sequence[Path], labels: Labels) -> Cohort:
    files: defaultdict[Patient | None, list[Path]] = defaultdict(list)
    normal, found = [], feature_files(features)
    namesakes = _namesakes(found, labels)
    for path in found:
        if is_normal_tissue(path.stem):
            normal.append(path.name)
        elif path not in namesakes:
            files[labels.patient_of(path.stem)].append(path)
    strays = files.pop(None, [])
    patients = sorted(labels.patients.values(), key=lambda patient: patient.id)
    cohort = Cohort(
        cases=tuple(Case(p, tuple(files[p])) for p in patients if p in files and p.msi is not None),
        files_without_patient=tuple(path.name for path in strays),
        patients_without_files=tuple(p.id for p in patients if p not in files),
        patients_without_label=tuple(p.id for p in patients if p in files and p.msi is None),
        files_of_normal_tissue=tuple(normal),
        namesakes=tuple(path.name for path in found if path in namesakes),
        label_columns=labels.columns,
    )
    if not cohort.cases and namesakes:
        raise TiraError(f"No patient is left. {_NAMESAKES}: {', '.join(cohort.namesakes[:10])}.")
    if not cohort.cases:
        example = f" A file is named {strays[0].name}." if strays else ""
        raise TiraError(
            "No feature file belongs to a patient with an MSI label. A file's name must begin with "
            f"its patient's id, such as {patients[0].id}.{example}"
        )
    return cohort

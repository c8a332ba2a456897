"""Patients with their labels, and the rules that match a file's name to a patient."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tira_engine.core.errors import TiraError
from tira_engine.core.names import as_typed, is_numbered
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS, task_named

PATIENT_COLUMNS = (
    *("patient", "patient id", "patient identifier", "case", "case id"),
    *("submitter id", "case submitter id", "bcr patient barcode"),
)
SLIDE_COLUMNS = ("slide", "slide id", "slide name", "filename")

_BARCODE = re.compile(r"TCGA-([A-Z0-9]{2})-[A-Z0-9]{4}(?![A-Z0-9])", re.IGNORECASE)
_NORMAL_SAMPLE = re.compile(r"TCGA-[A-Z0-9]{2}-[A-Z0-9]{4}-1\d(?!\d)", re.IGNORECASE)


@dataclass(frozen=True)
class Patient:
    """One patient of a label table.

    Attributes:
        id: The patient's id, as the table spells it.
        labels: True or False by task name. A task whose label is unknown is left out.
        cohort: The group that the table puts the patient in, such as "COAD".
        hospital: Where the patient's slides are from.
    """

    id: str
    labels: Mapping[str, bool] = field(default_factory=dict, hash=False)
    cohort: str | None = None
    hospital: str | None = None

    def label(self, task: str) -> bool | None:
        """The patient's label for this task, or None if it is unknown."""
        return self.labels.get(task)


@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """The patients of a label table, as `read_labels` returns them.

    Attributes:
        patients: Each patient, by their id in lower case.
        slides: The patient's id for each slide that a table lists, both in lower case.
        notes: Which columns were read, and anything doubtful about the table.
        columns: The columns that held ids, labels and cohorts. They are never stage 1 targets.
        tasks: The names of the tasks that were asked for. The first is the main task.
    """

    patients: Mapping[str, Patient]
    slides: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    columns: tuple[str, ...] = ()
    tasks: tuple[str, ...] = DEFAULT_TASKS

    def __repr__(self) -> str:
        counts = class_counts(self.patients.values(), self.tasks)
        return f"<Labels of {len(self.patients)} patients. {counts}>"

    def patient_of(self, name: str) -> Patient | None:
        """The patient that a file's name belongs to, or None.

        The name is a listed slide or a patient's id, or begins with one and then a separator. A
        name such as `001 (2)` must match whole: TIRA gives it to a second slide that is called
        `001`, which may be anyone's.
        """
        name = as_typed(name)
        cuts = () if is_numbered(name) else re.finditer(r"[-_. ]", name)
        for end in sorted([len(name), *(cut.start() for cut in cuts)], reverse=True):
            start = name[:end].casefold()
            if start in self.slides or start in self.patients:
                return self._listed(start)
        return None

    def exactly(self, name: str) -> Patient | None:
        """The patient with just this id or listed slide. A TCGA barcode finds its patient too."""
        name = as_typed(name)
        return self._listed(name.casefold()) or self._listed(patient_id(name).casefold())

    def _listed(self, name: str) -> Patient | None:
        return self.patients.get(self.slides.get(name, name))


def require_labels(labels: object) -> None:
    """Refuse a table that was passed where the result of `read_labels` belongs."""
    if not isinstance(labels, Labels):
        text = f"The labels are a {type(labels).__name__}. Read the table with read_labels first."
        raise TiraError(Note("labels_not_read", text))


def labels_of(ids: Iterable[str]) -> Labels:
    """Patients who have an id and no labels, for matching file names against."""
    return Labels({name.casefold(): Patient(name) for name in ids})


def patient_id(text: str) -> str:
    """An id as given, except that a TCGA barcode of a sample or slide is cut to its patient."""
    barcode = _BARCODE.match(text)
    return barcode[0].upper() if barcode else text


def barcode_site(text: str) -> str | None:
    """The code of the hospital in a TCGA barcode, or None for any other id."""
    barcode = _BARCODE.match(text)
    return barcode[1] if barcode else None


def is_normal_tissue(name: str) -> bool:
    """Whether a name is the TCGA barcode of a sample without tumor.

    The patient's labels describe the tumor, so they do not apply to such a sample.
    """
    return bool(_NORMAL_SAMPLE.match(name))


def class_counts(patients: Iterable[Patient], tasks: Iterable[str]) -> str:
    """For each task, how many patients are positive, negative and unknown, as text."""
    patients, parts = list(patients), []
    for task in map(task_named, tasks):
        labels = [patient.label(task.name) for patient in patients]
        parts.append(
            f"{task.label}: {labels.count(True)} {task.positive}, {labels.count(False)} not, "
            f"{labels.count(None)} unknown"
        )
    return "; ".join(parts)


def left_out(code: str, what: str, names: Iterable[str]) -> list[Note]:
    """A note that lists the files, rows or patients that were not used, if there are any."""
    names = list(names)
    text = f"{what} ({len(names)}): {', '.join(names)}"
    return [Note(code, text, count=len(names))] if names else []

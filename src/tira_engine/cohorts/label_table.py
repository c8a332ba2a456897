"""Reading a label table: finding its columns, and merging its rows into patients."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tira_engine.bags.inputs import INPUT_SUFFIXES
from tira_engine.cohorts.hospitals import read_hospitals
from tira_engine.cohorts.label_words import column_names, read_label_column
from tira_engine.cohorts.labels import (
    PATIENT_COLUMNS,
    SLIDE_COLUMNS,
    Labels,
    Patient,
    barcode_site,
    is_normal_tissue,
    patient_id,
)
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS, task_named, task_names
from tira_engine.tables.table import Table, TableSource, is_missing, read_table

_COHORT_COLUMNS = ("cohort", "tcga pancanatlas cancer type acronym", "cancer type acronym")


@dataclass(frozen=True)
class LabelOptions:
    """Which labels to read from a table, and from which columns.

    A column that is not named here is recognized by its name.

    Attributes:
        patient_column: The column of the patients' ids.
        msi_column: The column of MSI labels, or of MSI scores.
        msi_cutoff: The MSI score from which a tumor is MSI-H.
        tmb_column: The column of TMB labels, or of mutations/Mb.
        cohort_column: The column that divides the patients into cohorts.
        slide_table: A second table, file or DataFrame, that gives each slide's patient.
        tasks: The yes/no labels to read: a mapping such as `{"BRAF": "braf_status"}`, where None
            has the column recognized, or a list of `NAME` and `NAME=COLUMN`. The first is the main
            task. Without any, MSI is read, and TMB if the table has it.

    Raises:
        TiraError: If a name cannot be a task's, or is given twice.
    """

    patient_column: str | None = None
    msi_column: str | None = None
    msi_cutoff: float | None = None
    tmb_column: str | None = None
    cohort_column: str | None = None
    slide_table: TableSource | None = None
    tasks: Mapping[str, str | None] | Sequence[str] = ()

    def __post_init__(self) -> None:
        self.task_columns()

    def task_columns(self) -> dict[str, str | None]:
        """The tasks that were named, each with its column if that was named too."""
        if isinstance(self.tasks, Mapping):
            pairs = list(self.tasks.items())
        else:
            texts = [self.tasks] if isinstance(self.tasks, str) else self.tasks
            parts = (text.partition("=") for text in texts)
            pairs = [(name.strip(), column.strip() or None) for name, _, column in parts]
        names = task_names(name for name, _ in pairs) if pairs else ()
        return {name: column for name, (_, column) in zip(names, pairs, strict=True)}

    def column_for(self, task: str) -> str | None:
        """The column that was named for a task, if any was."""
        own_option = {"msi": self.msi_column, "tmb": self.tmb_column}.get(task)
        return self.task_columns().get(task) or own_option


def read_labels(table: TableSource, options: LabelOptions | None = None) -> Labels:
    """Read the patients and their yes/no labels from a table.

    Args:
        table: A CSV, TSV or xlsx file, or a DataFrame, with a row for each patient or slide.
            Labels are 1/0, true/false, yes/no, positive/negative, mutant/wild type and the like.
            A blank is unknown.
        options: The tasks to read, and any columns that cannot be recognized by name.

    Returns:
        The patients, with their labels, cohorts and hospitals.

    Raises:
        TiraError: If a column is missing or ambiguous, a label is not understood, or two rows
            disagree about a patient.
    """
    options = options or LabelOptions()
    if named := tuple(options.task_columns()):
        return _read(table, options, named, required=named)
    return read_labels_for(table, options, DEFAULT_TASKS)


def read_labels_for(table: TableSource, options: LabelOptions, tasks: Sequence[str]) -> Labels:
    """Read the labels of a model's tasks, of which the table needs to have only the first."""
    return _read(table, options, tuple(tasks), required=tasks[:1])


def _read(
    source: TableSource, options: LabelOptions, tasks: tuple[str, ...], required: Sequence[str]
) -> Labels:
    named = filter(None, [options.patient_column, *map(options.column_for, tasks)])
    known = (*PATIENT_COLUMNS, *SLIDE_COLUMNS, *label_column_names(tasks), *named)
    table = without_normal_tissue(read_table(source, known))
    ids = patient_ids(table, options.patient_column)
    columns = _label_columns(table, options, tasks, required)
    cohort_column = _column(table, options.cohort_column, _COHORT_COLUMNS)
    labels = {
        task: read_label_column(table, column, task, options.msi_cutoff if task == "msi" else None)
        for task, column in columns.items()
    }
    sites = [barcode_site(name) for name in ids]
    hospitals, hospital_notes = read_hospitals(table, ids, sites)
    patients: dict[str, Patient] = {}
    for row, (name, cohort) in enumerate(zip(ids, _texts(table, cohort_column), strict=True)):
        own = {task: label for task, cells in labels.items() if (label := cells[row]) is not None}
        new = Patient(name, own, cohort, hospitals[row])
        patients[name.casefold()] = _merged(patients.get(name.casefold(), new), new, table.name)
    notes = [_columns_note(table, tasks, columns)]
    if not (options.patient_column or table.matching(PATIENT_COLUMNS) or all(sites)):
        text = "It has no patient column, so each slide counts as a patient."
        notes.append(Note("no_patient_column", text))
    if options.slide_table is not None:
        table = read_table(options.slide_table, known)
        table.require(*SLIDE_COLUMNS)
        same_name = table.matching(filter(None, [options.patient_column]))
        ids = patient_ids(table, next(iter(same_name), None))
    stated = (options.patient_column, options.msi_column, options.tmb_column)
    used = tuple(dict.fromkeys(filter(None, (*stated, *columns.values(), cohort_column))))
    return Labels(patients, _slides(table, ids), (*notes, *hospital_notes), used, tasks)


def label_column_names(tasks: Iterable[str]) -> list[str]:
    """Every name by which a column would be taken for a label of these tasks."""
    return ["label", *(name for task in tasks for name in column_names(task))]


def _label_columns(
    table: Table, options: LabelOptions, tasks: Sequence[str], required: Sequence[str]
) -> dict[str, str]:
    """The column of each task that has one. The `required` tasks must."""
    columns = {}
    for task in tasks:
        column = _column(table, options.column_for(task), column_names(task))
        # Tables for MSI often call it just "label". For another task, that would be a guess.
        if column := column or (table.find("label") if task == "msi" else None):
            columns[task] = column
        elif task in required:
            raise _no_column(table, task)
    return columns


def _columns_note(table: Table, tasks: Sequence[str], columns: Mapping[str, str]) -> Note:
    origins = {task: f"from column {column}" for task, column in columns.items()}
    parts = (f"{task_named(task).label} {origins.get(task, 'absent')}" for task in tasks)
    return Note("label_columns", f"{table.name}: {'; '.join(parts)}.", table=table.name)


def without_normal_tissue(table: Table) -> Table:
    """The table without its rows whose TCGA barcode is of a sample without tumor."""
    names = table.cells[table.matching((*PATIENT_COLUMNS, *SLIDE_COLUMNS))]
    is_normal = names.map(is_normal_tissue).any(axis=1)
    if is_normal.all():
        text = f"{table.name} lists only samples of normal tissue."
        raise TiraError(Note("only_normal_tissue", text))
    return replace(table, cells=table.cells[~is_normal])


def patient_ids(table: Table, chosen: str | None = None) -> list[str]:
    """Each row's patient. In a table without a patient column, each slide counts as a patient."""
    column = _column(table, chosen, PATIENT_COLUMNS) or table.find(*SLIDE_COLUMNS)
    if column is None:
        raise _no_column(table, "patient")
    cells = table.cells[column]
    if (cells == "").any():
        line = int(cells.index[cells == ""][0])
        text = f"{table.name}, {table.row_word} {line} names no patient in column {column}."
        raise TiraError(Note("patient_missing", text, line=line, column=column))
    return [patient_id(cell) for cell in cells]


def _column(table: Table, chosen: str | None, names: Sequence[str]) -> str | None:
    """The `chosen` column; else the one with the first of `names`; else one with any of them."""
    if chosen is not None:
        return chosen if chosen in table.cells else table.require(chosen)
    found = table.matching(names[:1]) or table.matching(names)
    if len(found) > 1:
        text = f"{table.name} has several columns that could be '{names[0]}': {', '.join(found)}."
        raise TiraError(Note("label_column_ambiguous", text, what=names[0]))
    return found[0] if found else None


def _no_column(table: Table, what: str) -> TiraError:
    text = f"{table.name} has no column '{what}'. It has: {table.column_list()}."
    if what == DEFAULT_TASKS[0]:
        text += " Unless another task is named, MSI needs a column."
    return TiraError(Note("label_column_missing", text, what=what))


def _texts(table: Table, column: str | None) -> list[str | None]:
    if column is None:
        return [None] * len(table.cells)
    return [None if is_missing(cell) else cell for cell in table.cells[column]]


def _merged(old: Patient, new: Patient, table_name: str) -> Patient:
    """One patient from two rows. A row may fill in what the other leaves blank, but not differ."""
    pairs: dict[str, tuple[object, object]] = {
        **{task: (old.label(task), label) for task, label in new.labels.items()},
        "cohort": (old.cohort, new.cohort),
        "hospital": (old.hospital, new.hospital),
    }
    for what, (before, after) in pairs.items():
        if before is not None and after is not None and before != after:
            text = (
                f"{table_name} gives patient {old.id} conflicting values for {what}. "
                "Correct or remove one of the rows."
            )
            raise TiraError(Note("conflicting_rows", text, patient=old.id, what=what))
    labels = {**old.labels, **new.labels}
    return Patient(old.id, labels, old.cohort or new.cohort, old.hospital or new.hospital)


def _slides(table: Table, ids: Sequence[str]) -> dict[str, str]:
    """The patient of each listed slide, by the slide's name without its folder and suffix."""
    slides: dict[str, str] = {}
    for cell, patient in zip(_texts(table, table.find(*SLIDE_COLUMNS)), ids, strict=True):
        if cell is None:
            continue
        name = re.split(r"[/\\]", cell.casefold())[-1]
        name = name.rsplit(".", 1)[0] if name.endswith(INPUT_SUFFIXES) else name
        if slides.setdefault(name, patient.casefold()) != patient.casefold():
            text = f"{table.name} gives the slide {cell} to more than one patient."
            raise TiraError(Note("slide_of_two_patients", text, slide=cell))
    return slides

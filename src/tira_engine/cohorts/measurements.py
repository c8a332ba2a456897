"""Tables of numbers about patients: descriptors, gene expression, or any other stage 1 targets."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tira_engine.cohorts.label_table import label_column_names, patient_ids, without_normal_tissue
from tira_engine.cohorts.labels import PATIENT_COLUMNS, SLIDE_COLUMNS, Labels, require_labels
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS
from tira_engine.tables.table import Table, TableSource, is_missing, read_table
from tira_engine.topology.names import DESCRIPTORS, RETAINED

# Mismatch repair status is MSI under another name.
_MMR_COLUMNS = ("mmr", "dmmr", "mmr status")


def by_patient(table: Table, columns: Mapping[str, str], labels: Labels) -> pd.DataFrame:
    """The numbers of some columns, with a row for each patient of `labels` who is in the table.

    `columns` maps the result's column names to the table's. Several rows of one patient are
    averaged, weighted by `tiles_total` if the table has it.
    """
    table = without_normal_tissue(table)
    patients = [labels.patient_of(name) for name in patient_ids(table)]
    owners = pd.Series([patient.id if patient else None for patient in patients], dtype=object)
    rows = pd.DataFrame({name: table.numbers(column) for name, column in columns.items()})
    weights = rows.notna().mul(np.nan_to_num(table.optional_numbers("tiles_total"), nan=1), axis=0)
    return (rows * weights).groupby(owners).sum() / weights.groupby(owners).sum()


def read_descriptors(
    table: TableSource, labels: Labels, selected: Sequence[str] = ()
) -> pd.DataFrame:
    """Read measurements of the patients, for stage 1 to learn in place of spatial descriptors.

    Label columns are left out, whether of the model's tasks or of MSI and TMB. A stage 1 that
    learnt a label would leak it into the held-out scores.

    Args:
        table: A CSV, TSV or xlsx file, or a DataFrame, with a patient or slide column.
        labels: The patients, from `read_labels`.
        selected: The columns to read. By default, every column of numbers.

    Returns:
        A row for each patient, indexed by id, with NaN for what is unknown.

    Raises:
        TiraError: If a selected column is a label, or no measurement or patient is found.
    """
    require_labels(labels)
    read = read_table(table, (*PATIENT_COLUMNS, *SLIDE_COLUMNS, *DESCRIPTORS))
    label_names = label_column_names((*DEFAULT_TASKS, *labels.tasks))
    label_columns = read.matching((*label_names, *_MMR_COLUMNS, *labels.columns))
    if both := ", ".join(name for name in read.matching(selected) if name in label_columns):
        text = f"{both} serves as a label, so it cannot be a stage 1 target."
        raise TiraError(Note("label_as_target", text, columns=both))
    # TIRA's own descriptors.csv also has columns that depend on a model's attention. Skip those.
    is_ours = all(read.find(name) for name in DESCRIPTORS)
    names = selected or (tuple(RETAINED) if is_ours else _measured(read, label_columns))
    if not names:
        text = f"{read.name} has no column of measurements beside ids and labels."
        raise TiraError(Note("no_measurements", text))
    values = by_patient(read, {name: read.require(name) for name in names}, labels)
    if values.empty:
        text = f"No row of {read.name} belongs to a patient of the label table."
        raise TiraError(Note("no_measured_patients", text))
    return values


def _measured(table: Table, label_columns: list[str]) -> tuple[str, ...]:
    """The columns that are mostly numbers, apart from ids and labels."""
    others = label_columns + table.matching((*PATIENT_COLUMNS, *SLIDE_COLUMNS, "tiles_total"))
    return tuple(
        column
        for column in table.cells.columns
        if column not in others and not column.startswith("Unnamed:") and _is_numeric(table, column)
    )


def _is_numeric(table: Table, column: str) -> bool:
    given = [cell for cell in table.cells[column] if not is_missing(cell)]
    # Anything that starts like a number counts, so that a column of badly written numbers is
    # refused later and not skipped in silence.
    numbers = sum(bool(re.match(r"[-+(\u2212]?[.,]?\d", cell)) for cell in given)
    return 0 < len(given) <= 2 * numbers

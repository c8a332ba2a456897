"""Tables of numbers about patients: descriptors, gene expression, or any other stage 1 targets."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tira_engine.cohorts.labels import (
    LABEL_COLUMNS,
    PATIENT_COLUMNS,
    SLIDE_COLUMNS,
    Labels,
    patient_ids,
    without_normal_tissue,
)
from tira_engine.core.errors import TiraError
from tira_engine.tables.table import Table, is_missing, read_table
from tira_engine.topology.names import DESCRIPTORS, RETAINED

_MMR_COLUMNS = ("mmr", "dmmr", "mmr status")


def by_patient(table: Table, columns: Mapping[str, str], labels: Labels) -> pd.DataFrame:
    """A row for each known patient. Several rows of one are averaged, by tile count if given."""
    table = without_normal_tissue(table)
    patients = [labels.patient_of(name) for name in patient_ids(table)]
    owners = pd.Series([patient.id if patient else None for patient in patients], dtype=object)
    rows = pd.DataFrame({name: table.numbers(column) for name, column in columns.items()})
    weights = rows.notna().mul(np.nan_to_num(table.optional_numbers("tiles_total"), nan=1), axis=0)
    return (rows * weights).groupby(owners).sum() / weights.groupby(owners).sum()


def read_descriptors(
    path: Path | str, labels: Labels, selected: tuple[str, ...] = ()
) -> pd.DataFrame:
    """Stage 1 targets: the `selected` columns, or else every column of measurements."""
    table = read_table(path, (*PATIENT_COLUMNS, *SLIDE_COLUMNS, *DESCRIPTORS))
    # The table that `tira predict` writes also has columns that rest on a model's attention.
    is_ours = all(table.find(name) for name in DESCRIPTORS)
    label_columns = table.matching((*LABEL_COLUMNS, *_MMR_COLUMNS, *labels.columns))
    if both := [name for name in table.matching(selected) if name in label_columns]:
        raise TiraError(f"{', '.join(both)} serves as a label, so it cannot be a stage 1 target.")
    names = selected or (tuple(RETAINED) if is_ours else _measured(table, label_columns))
    if not names:
        raise TiraError(f"{table.name} has no column of measurements beside ids and labels.")
    values = by_patient(table, {name: table.require(name) for name in names}, labels)
    if values.empty:
        raise TiraError(f"No row of {table.name} belongs to a patient of the label table.")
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
    # A generous test, so that badly written numbers are refused and not passed over.
    numbers = sum(bool(re.match(r"[-+(\u2212]?[.,]?\d", cell)) for cell in given)
    return 0 < len(given) <= 2 * numbers

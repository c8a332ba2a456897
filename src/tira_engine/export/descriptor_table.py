"""Rows of `descriptors.csv`: from a result, or computed from a table of tiles."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tissue import DEFAULT_TISSUES, REQUIRED_CODES, TissueClass, TissueSet
from tira_engine.export.score_table import Row
from tira_engine.prediction.result import Prediction
from tira_engine.storage.own_files import csv_rows
from tira_engine.tables.table import Table, read_table
from tira_engine.topology.descriptors import (
    are_probabilities,
    describe_part,
    interface_measures_of_part,
)
from tira_engine.topology.names import MEASURES

DESCRIPTORS_FILE, TILES_FILE = "descriptors.csv", "tiles.csv"
DESCRIPTOR_COLUMNS = ["slide", *MEASURES, "partial", "tiles_total"]
_CLASS_COLUMN = re.compile(r"p_([A-Z][A-Z0-9]{0,15})")


def descriptor_row(prediction: Prediction) -> Row:
    tiles = prediction.tiling.total
    return _descriptor_row(prediction.name, prediction.descriptors, prediction.is_partial, tiles)


def _descriptor_row(name: str, values: Mapping[str, float], is_partial: bool, tiles: float) -> Row:
    measures = [values.get(measure, math.nan) for measure in MEASURES]
    return dict(zip(DESCRIPTOR_COLUMNS, [name, *measures, int(is_partial), tiles], strict=True))


def is_descriptor_table(path: Path) -> bool:
    """Whether a file has just the columns that `tira describe` writes."""
    return csv_rows(path)[:1] == [DESCRIPTOR_COLUMNS]


def describe_table(path: Path | str, name: str | None = None) -> Row:
    """A row of `descriptors.csv` from a tile table: `x`, `y`, and a `p_` column for each class."""
    path = Path(path)
    table = read_table(path, ("x", "y", *(f"p_{code}" for code in DEFAULT_TISSUES.codes)))
    probabilities, tissues = _probabilities(table)
    partial = _optional(table, "partial")
    is_partial = partial is not None and bool(partial.any())
    xy = None if is_partial else _positions(table)
    attention = _optional(table, "attention")
    if attention is not None and (attention.min() < 0 or not attention.any()):
        raise _refusal(f"{table.name}: attention must be weights of 0 or more, not logarithms.")
    described = _flags(table, "described")
    if described is None:
        described = np.ones(len(probabilities), bool)
    elif not described.any():
        raise _refusal(f"{table.name}: the column 'described' marks no tile.")
    topology = describe_part(probabilities, xy, described, tissues)
    interface = interface_measures_of_part(topology, attention, _flags(table, "pooled"), described)
    tiles = math.nan if is_partial else len(probabilities)
    values = {**topology.descriptors, **interface}
    return _descriptor_row(name or table_name(path), values, is_partial, tiles)


def table_name(path: Path) -> str:
    """The name of a table's slide: the folder's for a `tiles.csv`, and otherwise the file's."""
    return path.resolve().parent.name if path.name.lower() == TILES_FILE else path.stem


def _refusal(text: str) -> TiraError:
    return TiraError(Note("bad_tile_table", text))


def _complete(table: Table, column: str, values: Floats) -> Floats:
    """The values, or an error that names the first blank cell."""
    if len(lines := table.cells.index[np.isnan(values)]):
        raise table.error(lines[0], column, "is missing")
    return values


def _optional(table: Table, name: str) -> Floats | None:
    """A column's numbers, or None if it is absent or wholly blank."""
    values = table.optional_numbers(name)
    return None if np.isnan(values).all() else _complete(table, table.require(name), values)


def _flags(table: Table, name: str) -> Flags | None:
    values = _optional(table, name)
    return None if values is None else values > 0


def _probabilities(table: Table) -> tuple[Floats, TissueSet]:
    """The (N, classes) probabilities, and the classes that the table has columns for.

    Columns of other classes than the default ones count only if they are needed to sum to 1, since
    a user's own `p_` column may be no tissue class at all.
    """
    known = [t for t in DEFAULT_TISSUES if t.code in REQUIRED_CODES or table.find(f"p_{t.code}")]
    codes = [match[1] for match in map(_CLASS_COLUMN.fullmatch, table.cells.columns) if match]
    others = [TissueClass(code, code, "#808080") for code in codes if code not in DEFAULT_TISSUES]
    for classes in (known, known + others):
        columns = [table.require(f"p_{tissue.code}") for tissue in classes]
        values = np.stack([_complete(table, c, table.numbers(c)) for c in columns], axis=1)
        if not len(wrong := table.cells.index[~are_probabilities(values)]):
            return values, TissueSet(tuple(classes))
    raise _refusal(
        f"{table.name}, line {wrong[0]}: the p_ columns must be probabilities that sum to 1. "
        f"It has {', '.join(columns)}."
    )


def _positions(table: Table) -> Floats | None:
    x, y = (_optional(table, table.require(axis)) for axis in "xy")
    if x is None or y is None:
        return None
    width, height = _optional(table, "size"), _optional(table, "height")
    if width is not None and height is not None and height.all() and width.all():
        # Count in tiles, which makes the grid square. Rounding undoes the table's own.
        x, y = (x / width).round(3), (y / height).round(3)
    xy = np.stack([x, y], axis=1)
    if len(repeats := table.cells.index[pd.DataFrame(xy).duplicated().to_numpy()]):
        raise _refusal(
            f"{table.name}, line {repeats[0]} repeats an earlier tile's x and y. Give each slide "
            "its own table, with one row for each tile."
        )
    return xy

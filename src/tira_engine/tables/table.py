"""The one reader and the one writer of tables.

Cells are read as text, so that an id such as 007 keeps its zeros.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tira_engine.core.arrays import Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.names import as_typed, simplified
from tira_engine.core.notes import Note
from tira_engine.storage.files import writing
from tira_engine.tables.rows import NumberedRow, read_rows, require_few_cells

TableSource = Path | str | pd.DataFrame
_FRAME_NAME = "<DataFrame>"
_MISSING = {
    *("", "na", "nan", "null", "none", "missing", "unknown"),
    *("notavailable", "notevaluated", "notevaluable", "nottested", "indeterminate"),
}
# Where semicolons part the columns, a spreadsheet starts a new cell after each one.
_CELL_START, _FORMULA_START = r"(?:^|(?<=;))", r"(?=[=+\-@\t\r])"
_FENCE = re.compile(r"(```+|~~~+)[a-z]*")


def is_missing(cell: str) -> bool:
    """Whether a cell is blank, or one of the ways to write that a value is unknown."""
    return simplified(cell) in _MISSING and "+" not in cell


@dataclass(frozen=True, eq=False)
class Table:
    """A table's cells as text, under its own column names.

    The index of `cells` holds each row's number, which errors quote: its line in a file, or its
    place in a DataFrame. `row_word` is "line" or "row" accordingly.
    """

    name: str
    cells: pd.DataFrame
    delimiter: str
    row_word: str = "line"

    def matching(self, aliases: Iterable[str]) -> list[str]:
        """The columns with any of these names, whatever their case and punctuation."""
        wanted = {simplified(alias) for alias in aliases}
        return [column for column in self.cells.columns if simplified(column) in wanted]

    def find(self, *aliases: str) -> str | None:
        """The one column with any of these names, or None. Several are an error."""
        found = self.matching(aliases)
        if len(found) > 1:
            text = (
                f"{self.name} has several columns that could be '{aliases[0]}': "
                f"{', '.join(found)}. Keep one, or rename the others."
            )
            raise TiraError(Note("column_ambiguous", text, column=aliases[0]))
        return found[0] if found else None

    def require(self, *aliases: str) -> str:
        """The one column with any of these names. None or several are an error."""
        column = self.find(*aliases)
        if column is None:
            text = f"{self.name} has no column '{aliases[0]}'. It has: {self.column_list()}."
            raise TiraError(Note("column_missing", text, column=aliases[0]))
        return column

    def column_list(self) -> str:
        """The first column names, for a message."""
        return ", ".join(self.cells.columns[:40])

    def numbers(self, column: str) -> Floats:
        """A column as finite numbers, with NaN for its missing cells."""
        text = self._with_decimal_points(column)
        values = np.array(pd.to_numeric(text, errors="coerce"), float)
        for line in text.index[~np.isfinite(values)]:
            if not is_missing(text[line]):
                raise self.error(line, column, "is not a number")
        return values

    def optional_numbers(self, name: str) -> Floats:
        """The column of that name, or NaN throughout if there is none."""
        column = self.find(name)
        return self.numbers(column) if column else np.full(len(self.cells), np.nan)

    def _with_decimal_points(self, column: str) -> "pd.Series[str]":
        """A column's text with decimal commas made points. What could be misread is refused."""
        text = self.cells[column].str.replace("\u2212", "-")
        commas, points = (text[text.str.contains(mark, regex=False)] for mark in ",.")
        if len(commas) and len(points):
            raise self.error(
                commas.index[0],
                column,
                "has a comma, while other cells have a point. Use one decimal mark, and no "
                "thousands separators",
            )
        # Where semicolons part the columns, the comma is the decimal mark; elsewhere the point is.
        mark, unusual = (r"\.", points) if self.delimiter == ";" else (",", commas)
        if len(unusual) and unusual.str.fullmatch(rf"-?[1-9]\d{{0,2}}({mark}\d{{3}})+").all():
            raise self.error(
                unusual.index[0],
                column,
                "could be a decimal or a number of thousands. Save it without thousands separators",
            )
        return text.str.replace(",", ".")

    def error(self, line: int, column: str, problem: str, code: str = "bad_cell") -> TiraError:
        """An error that quotes one cell and says where it is. `problem` ends the sentence."""
        cell = self.cells[column][line]
        text = f"{self.name}, {self.row_word} {line}: '{cell}' in column {column} {problem}."
        return TiraError(Note(code, text, line=int(line), column=column))


def read_table(source: TableSource, known_columns: Collection[str]) -> Table:
    """Read a CSV, TSV or xlsx file whose header holds some of `known_columns`, or a DataFrame."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source)
    path = Path(source)
    header, body, delimiter = read_rows(path, known_columns)
    if delimiter:
        _require_closed_quotes(path.name, body, delimiter, len(header))
    return Table(path.name, _frame(path.name, header, body), delimiter)


def _from_frame(frame: pd.DataFrame) -> Table:
    """Turn the values into text, so that a DataFrame passes the same checks as a file.

    An index with a name, such as `patient`, counts as a column.
    """
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(levels) if levels else frame
    require_few_cells(frame.size, _FRAME_NAME)
    rows = frame.itertuples(index=False, name=None)
    body = [(number, [_as_cell(value) for value in row]) for number, row in enumerate(rows, 1)]
    header = [str(column) for column in frame.columns]
    return Table(_FRAME_NAME, _frame(_FRAME_NAME, header, body), "", row_word="row")


def _as_cell(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    # One blank makes pandas hold a column of whole numbers, such as ids, as floats.
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _require_closed_quotes(name: str, body: list[NumberedRow], delimiter: str, width: int) -> None:
    """Refuse a quote that is left open, which would swallow the rows after it into one cell."""
    for line, cells in body:
        for cell in cells:
            if "\n" in cell and cell.split("\n")[1].count(delimiter) == width - 1:
                text = f'{name}, line {line} opens a quote (") that it does not close.'
                raise TiraError(Note("open_quote", text, line=line))


def _frame(name: str, header: list[str], body: list[NumberedRow]) -> pd.DataFrame:
    """The rows under the named columns, without blank rows, comments and repeated headers."""
    header = [cell.strip() for cell in header]
    named = [index for index, cell in enumerate(header) if cell]
    if repeated := [cell for cell, count in Counter(header).items() if cell and count > 1]:
        text = f"{name} has more than one column named {', '.join(sorted(repeated))}."
        raise TiraError(Note("column_repeated", text, columns=tuple(sorted(repeated))))
    lines, rows = [], []
    for line, raw in body:
        cells = [cell.strip() for cell in raw]
        is_comment = any(cell.startswith("#") for cell in cells[:1]) and not any(cells[1:])
        # A table that was copied out of Markdown often brings its closing fence along.
        is_fence = _FENCE.fullmatch("".join(cells))
        if not any(cells) or is_comment or is_fence or cells == header:
            continue
        if any(cells[len(header) :]):
            text = (
                f"{name}, line {line} has more cells than the header. If its numbers have decimal "
                "commas, save it with semicolons between the columns."
            )
            raise TiraError(Note("row_too_long", text, line=line))
        cells += [""] * (len(header) - len(cells))
        lines.append(line)
        rows.append([_as_meant(cells[index]) for index in named])
    if not rows:
        raise TiraError(Note("table_empty", f"{name} has no rows under a header."))
    return pd.DataFrame(rows, index=lines, columns=[header[index] for index in named], dtype=str)


def _as_meant(cell: str) -> str:
    """A cell without the apostrophe that `write_table` puts before what looks like a formula."""
    if "'" in cell:
        cell = re.sub(f"{_CELL_START}'{_FORMULA_START}", "", cell)
    return as_typed(cell)


def _guarded(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    return re.sub(_CELL_START + _FORMULA_START, "'", cell) if isinstance(cell, str) else cell


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """Write a CSV file, whole or not at all, in which no text can act as a formula."""
    text = frame.select_dtypes(exclude="number").columns
    guarded = frame.assign(**{column: frame[column].map(_guarded) for column in text})
    with writing(path) as draft:
        guarded.rename(columns=_guarded).to_csv(
            draft, index=False, float_format="%.8g", lineterminator="\n", errors="replace"
        )

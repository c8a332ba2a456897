"""The one reader and the one writer of tables.

Cells are read as text, so that an id such as 007 keeps its zeros. The header is found by its
column names, which also settles the delimiter and skips any title above it.
"""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tira_engine.arrays import Floats
from tira_engine.errors import TiraError
from tira_engine.files import writing
from tira_engine.names import as_typed

MAX_TABLE_BYTES = 256 * 2**20
MAX_TABLE_CELLS = 20_000_000
_HEADER_WITHIN_ROWS = 60
_MISSING = {
    *("", "na", "nan", "null", "none", "missing", "unknown"),
    *("notavailable", "notevaluated", "notevaluable", "nottested", "indeterminate"),
}
# Where semicolons part the columns, a spreadsheet starts a new cell after each one.
_CELL_START, _FORMULA_START = r"(?:^|(?<=;))", r"(?=[=+\-@\t\r])"
NumberedRow = tuple[int, list[str]]


def key_of(text: str) -> str:
    """A name or label without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", text).casefold()


def is_missing(cell: str) -> bool:
    return key_of(cell) in _MISSING and "+" not in cell


@dataclass(frozen=True, eq=False)
class Table:
    """Text cells under the file's own column names, indexed by line number."""

    name: str
    cells: pd.DataFrame
    delimiter: str

    def matching(self, aliases: Iterable[str]) -> list[str]:
        keys = {key_of(alias) for alias in aliases}
        return [column for column in self.cells.columns if key_of(column) in keys]

    def find(self, *aliases: str, option: str | None = None) -> str | None:
        """The one column with any of these names, or None. Several are an error."""
        found = self.matching(aliases)
        if len(found) > 1:
            fix = f"Choose one with {option}." if option else "Keep one, or rename the others."
            raise TiraError(
                f"{self.name} has several columns that could be '{aliases[0]}': "
                f"{', '.join(found)}. {fix}"
            )
        return found[0] if found else None

    def require(self, *aliases: str, option: str | None = None) -> str:
        column = self.find(*aliases, option=option)
        if column is None:
            fix = f"Name it with {option}. " if option else ""
            listed = ", ".join(self.cells.columns[:40])
            raise TiraError(f"{self.name} has no column '{aliases[0]}'. {fix}It has: {listed}.")
        return column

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

    def error(self, line: int, column: str, problem: str) -> TiraError:
        cell = self.cells[column][line]
        return TiraError(f"{self.name}, line {line}: '{cell}' in column {column} {problem}.")


@dataclass(frozen=True)
class _Reading:
    """One way to take a file: by one delimiter, or one sheet. `rows` lie below the header."""

    delimiter: str
    sheet: str
    header: list[str]
    rows: Iterator[NumberedRow]
    merit: tuple[bool, bool, int, int]


def read_table(path: Path | str, known_columns: Collection[str]) -> Table:
    """Read a CSV, TSV or xlsx file whose header holds some of `known_columns`."""
    path = Path(path)
    if not path.is_file():
        raise TiraError(f"{path} does not exist or is not a file.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise TiraError(f"{path.name} is over the limit of {MAX_TABLE_BYTES >> 20} MB for a table.")
    known = {key_of(name) for name in known_columns}
    try:
        readings = list((_sheets if path.suffix.lower() == ".xlsx" else _delimited)(path, known))
        best = _best(readings, path.name)
        body = _within_limit(best.rows, len(best.header), path.name)
    except UnicodeDecodeError as error:
        raise TiraError(
            f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx."
        ) from error
    except (
        *(csv.Error, zipfile.BadZipFile, zlib.error, SyntaxError),
        *(LookupError, ValueError, TypeError, RuntimeError, OSError),
    ) as error:
        raise TiraError(
            f"{path.name} cannot be read as a table ({error}). Save it again as CSV, or as .xlsx "
            "without a password."
        ) from error
    return Table(path.name, _frame(path.name, best.header, body), best.delimiter)


def _best(readings: list[_Reading], name: str) -> _Reading:
    best = max(readings, key=lambda reading: reading.merit)
    rivals = [one.sheet for one in readings if one.sheet and one.merit[:3] == best.merit[:3]]
    if best.merit[0] and len(rivals) > 1:
        raise TiraError(
            f"{name} has several sheets that could be meant: {', '.join(rivals)}. Join them, or "
            "hide all but one."
        )
    return best


def _delimited(path: Path, known: set[str]) -> Iterator[_Reading]:
    def rows(delimiter: str) -> Iterator[NumberedRow]:
        with path.open(encoding="utf-8-sig") as file:
            yield from enumerate(csv.reader(file, delimiter=delimiter, skipinitialspace=True), 1)

    return (_reading(rows(delimiter), known, delimiter=delimiter) for delimiter in ",;\t|")


def _sheets(path: Path, known: set[str]) -> Iterator[_Reading]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            raise TiraError(f"{path.name} unpacks to over the limit of {MAX_TABLE_BYTES >> 20} MB.")
    import openpyxl

    def rows(sheet: Any) -> Iterator[NumberedRow]:
        # One formatted cell in a far corner would otherwise pad every row out to it.
        sheet.reset_dimensions()
        for line, cells in enumerate(sheet.rows, 1):
            yield line, [_shown(cell) for cell in cells]

    book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    return (_reading(rows(sheet), known, sheet=sheet.title) for sheet in visible)


def _shown(cell: Any) -> str:
    """An id such as 007 is often the number 7 in the format 000."""
    if type(cell.value) is int and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


def _within_limit(rows: Iterable[NumberedRow], width: int, name: str) -> list[NumberedRow]:
    kept, cells = [], 0
    for row in rows:
        if any(row[1]):
            kept.append(row)
            if (cells := cells + max(width, len(row[1]))) > MAX_TABLE_CELLS:
                raise TiraError(f"{name} is over the limit of {MAX_TABLE_CELLS:,} cells.")
    return kept


def _reading(
    rows: Iterator[NumberedRow], known: set[str], *, delimiter: str = "", sheet: str = ""
) -> _Reading:
    """Under the likeliest header of the first rows."""
    early = list(islice(rows, _HEADER_WITHIN_ROWS))

    def merit(cells: list[str]) -> tuple[bool, bool, int, int]:
        hits = sum(key_of(cell) in known for cell in cells)
        is_comment = any(cell.startswith("#") for cell in cells[:1])
        return hits > 0, not is_comment, hits, sum(bool(cell.strip()) for cell in cells)

    line, cells = max(early, key=lambda row: merit(row[1]), default=(0, []))
    return _Reading(delimiter, sheet, cells, chain(early[line:], rows), merit(cells))


def _frame(name: str, header: list[str], body: list[NumberedRow]) -> pd.DataFrame:
    header = [cell.strip() for cell in header]
    named = [index for index, cell in enumerate(header) if cell]
    if repeated := [cell for cell, count in Counter(header).items() if cell and count > 1]:
        raise TiraError(f"{name} has more than one column named {', '.join(sorted(repeated))}.")
    lines, rows = [], []
    for line, raw in body:
        cells = [cell.strip() for cell in raw]
        is_comment = any(cell.startswith("#") for cell in cells[:1]) and not any(cells[1:])
        if not any(cells) or is_comment or cells == header:
            continue
        if any(cells[len(header) :]):
            raise TiraError(
                f"{name}, line {line} has more cells than the header. If its numbers have decimal "
                "commas, save it with semicolons between the columns."
            )
        cells += [""] * (len(header) - len(cells))
        lines.append(line)
        rows.append([_as_meant(cells[index]) for index in named])
    if not rows:
        raise TiraError(f"{name} has no rows under a header.")
    return pd.DataFrame(rows, index=lines, columns=[header[index] for index in named], dtype=str)


def _as_meant(cell: str) -> str:
    """Without our guard against formulas."""
    if "'" in cell:
        cell = re.sub(f"{_CELL_START}'{_FORMULA_START}", "", cell)
    return as_typed(cell)


def _guarded(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    return re.sub(_CELL_START + _FORMULA_START, "'", cell) if isinstance(cell, str) else cell


def write_table(frame: pd.DataFrame, path: Path) -> None:
    text = frame.select_dtypes(exclude="number").columns
    guarded = frame.assign(**{column: frame[column].map(_guarded) for column in text})
    with writing(path) as draft:
        guarded.rename(columns=_guarded).to_csv(
            draft, index=False, float_format="%.8g", lineterminator="\n", errors="replace"
        )

"""From a table's file to its rows of text, within the limits on size.

Each delimiter, or each sheet of a workbook, is tried. The one whose first rows hold the most known
column names is taken, and that row is the header. Any title above it is skipped.
"""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tira_engine.core.errors import TiraError
from tira_engine.core.names import simplified
from tira_engine.core.notes import Note

MAX_TABLE_BYTES = 256 * 2**20
MAX_TABLE_CELLS = 20_000_000
MAX_TABLE_COLUMNS = 100_000
_HEADER_WITHIN_ROWS = 60
NumberedRow = tuple[int, list[str]]


@dataclass(frozen=True)
class _Reading:
    """A file as read with one delimiter, or one sheet of it. `rows` are those below the header.

    The reading with the highest `merit` is taken. That says, in order: whether the header has a
    known column, whether it is no comment, how many known columns it has, and how many in all.
    """

    delimiter: str
    sheet: str
    header: list[str]
    rows: Iterator[NumberedRow]
    merit: tuple[bool, bool, int, int]


def read_rows(
    path: Path, known_columns: Collection[str]
) -> tuple[list[str], list[NumberedRow], str]:
    """The header, the rows below it that are not blank, and the delimiter ("" for a workbook)."""
    if not path.is_file():
        raise TiraError(Note("table_missing", f"{path} does not exist or is not a file."))
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise _too_large(
            f"{path.name} is over the limit of {MAX_TABLE_BYTES >> 20} MB for a table."
        )
    known = {simplified(name) for name in known_columns}
    try:
        readings = list((_sheets if path.suffix.lower() == ".xlsx" else _delimited)(path, known))
        best = _best(readings, path.name)
        if best.delimiter:
            # Count the cells before keeping any: up to the limit, they already take gigabytes.
            lines = _lines(path, best.delimiter)
            filled = sum(bool(line.strip(f"{best.delimiter} \n")) for line in lines)
            require_few_cells(filled * len(best.header), path.name)
        body = _within_limit(best.rows, len(best.header), path.name)
    except UnicodeDecodeError as error:
        text = f"{path.name} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx."
        raise TiraError(Note("table_unreadable", text)) from error
    except (
        *(csv.Error, zipfile.BadZipFile, zlib.error, SyntaxError),
        *(LookupError, ValueError, TypeError, RuntimeError, OSError),
    ) as error:
        text = (
            f"{path.name} cannot be read as a table ({error}). Save it again as CSV, or as .xlsx "
            "without a password."
        )
        raise TiraError(Note("table_unreadable", text)) from error
    return best.header, body, best.delimiter


def _best(readings: list[_Reading], name: str) -> _Reading:
    best = max(readings, key=lambda reading: reading.merit)
    rivals = [one.sheet for one in readings if one.sheet and one.merit[:3] == best.merit[:3]]
    if best.merit[0] and len(rivals) > 1:
        text = (
            f"{name} has several sheets that could be meant: {', '.join(rivals)}. Join them, or "
            "hide all but one."
        )
        raise TiraError(Note("sheet_ambiguous", text, sheets=tuple(rivals)))
    return best


def _lines(path: Path, delimiter: str) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        for line in file:
            if line.count(delimiter) >= MAX_TABLE_COLUMNS:
                raise _too_large(f"{path.name} is over the limit of {MAX_TABLE_COLUMNS:,} columns.")
            yield line


def _delimited(path: Path, known: set[str]) -> Iterator[_Reading]:
    def rows(delimiter: str) -> Iterator[NumberedRow]:
        lines = _lines(path, delimiter)
        return enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1)

    return (_reading(rows(delimiter), known, delimiter=delimiter) for delimiter in ",;\t|")


def _sheets(path: Path, known: set[str]) -> Iterator[_Reading]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
            raise _too_large(
                f"{path.name} unpacks to over the limit of {MAX_TABLE_BYTES >> 20} MB."
            )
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
    """A cell as the spreadsheet shows it. An id such as 007 is often 7 in the format 000."""
    if type(cell.value) is int and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


def _within_limit(rows: Iterable[NumberedRow], width: int, name: str) -> list[NumberedRow]:
    kept, cells = [], 0
    for row in rows:
        if any(row[1]):
            kept.append(row)
            require_few_cells(cells := cells + max(width, len(row[1])), name)
    return kept


def require_few_cells(cells: int, name: str) -> None:
    if cells > MAX_TABLE_CELLS:
        raise _too_large(f"{name} is over the limit of {MAX_TABLE_CELLS:,} cells.")


def _too_large(text: str) -> TiraError:
    return TiraError(Note("table_too_large", text))


def _reading(
    rows: Iterator[NumberedRow], known: set[str], *, delimiter: str = "", sheet: str = ""
) -> _Reading:
    """Find the likeliest header among the first rows, and read on from there."""
    early = list(islice(rows, _HEADER_WITHIN_ROWS))

    def merit(cells: list[str]) -> tuple[bool, bool, int, int]:
        hits = sum(simplified(cell) in known for cell in cells)
        is_comment = any(cell.startswith("#") for cell in cells[:1])
        return hits > 0, not is_comment, hits, sum(bool(cell.strip()) for cell in cells)

    line, cells = max(early, key=lambda row: merit(row[1]), default=(0, []))
    return _Reading(delimiter, sheet, cells, chain(early[line:], rows), merit(cells))

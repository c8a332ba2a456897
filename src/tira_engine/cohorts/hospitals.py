"""Which hospital each row of a label table is from, so that hospitals can be held out whole.

A name in the table comes first, then a column of TCGA site codes, then the code in the barcode.
TCGA gave an institution a new code for each study, so codes are grouped by institution. Otherwise
its colon cases could be trained on while its rectal cases are held out.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from tira_engine.core.names import simplified
from tira_engine.core.notes import Note
from tira_engine.tables.table import Table, is_missing

_SITE_NAME_COLUMN, _SITE_CODE_COLUMN = "tissue source site", "tissue source site code"
# A spreadsheet turns the code 01 into 1 or 1.0.
_CODE = re.compile(r"([A-Z0-9]{2}|\d)(?:[.,]0+)?", re.IGNORECASE)

_Texts = Sequence[str | None]


def read_hospitals(
    table: Table, ids: Sequence[str], barcode_sites: _Texts
) -> tuple[_Texts, list[Note]]:
    """Each row's hospital or None, and a note for the user if a column had to be ignored.

    `ids` has each row's patient, and `barcode_sites` the site code in that id, if it is a barcode.
    """
    codes = _site_codes(table, barcode_sites)
    own_column = (
        table.find("hospital") or table.find("center", "centre") or table.find("institution")
    )
    column = own_column or table.find(_SITE_NAME_COLUMN)
    cells = table.cells[column] if column else [""] * len(ids)
    names: _Texts = [None if is_missing(cell) else cell for cell in cells]
    if any(codes):
        names = _as_institutions(names, codes)
    names = _spelled_alike(names)
    notes = []
    # In cBioPortal's colorectal table, this column has most names on other patients' rows.
    if not own_column and any(len(found) > 1 for found in _names_by(codes, names).values()):
        names = [None] * len(ids)
        text = f"Column {column} is ignored: it gives one TCGA site code several hospitals."
        notes.append(Note("hospital_column_ignored", text, column=str(column)))
    names = _filled(names, [name.casefold() for name in ids])
    institutions = [institution_of(code) if code else None for code in codes]
    # A blank row joins the named rows of its institution, whatever the table calls that.
    names = _filled(_filled(names, codes), institutions)
    return [name or known for name, known in zip(names, institutions, strict=True)], notes


def institution_of(code: str) -> str:
    """The institution that has this TCGA site code. An unknown code counts as a new one."""
    return _institutions_by_code().get(code, f"TCGA site {code}")


def _site_codes(table: Table, barcode_sites: _Texts) -> _Texts:
    """Each row's TCGA site code: from the column of codes, or else from the barcode."""
    column = table.find(_SITE_CODE_COLUMN) or table.find("tss code") or table.find("tss")
    if column is None:
        return barcode_sites
    # NA is both a site and a way to write "unknown". Barcodes tell which, if the table has any.
    na_is_site = not any(barcode_sites)
    return [
        site if is_missing(cell) and not (na_is_site and cell == "NA") else _as_code(cell) or cell
        for cell, site in zip(table.cells[column], barcode_sites, strict=True)
    ]


def _as_code(cell: str) -> str | None:
    """The cell as a site code is written, or None if it does not have the form of one."""
    code = _CODE.fullmatch(cell)
    return code[1].upper().zfill(2) if code else None


def _as_institutions(names: _Texts, codes: _Texts) -> _Texts:
    """The names, with site codes and the GDC's spellings replaced by their institution.

    A table's own ids, such as H1, look like site codes too. So short names are read as codes only
    for TCGA patients, and only if most of them repeat the patient's code.
    """
    short = {
        row: code
        for row, name in enumerate(names)
        if name and codes[row] and (code := _as_code(name))
    }
    are_codes = 2 * sum(code == codes[row] for row, code in short.items()) > len(short)
    known = _institutions_by_spelling()
    return [
        institution_of(short[row])
        if are_codes and row in short
        else known.get(simplified(name or ""), name)
        for row, name in enumerate(names)
    ]


def _spelled_alike(names: _Texts) -> _Texts:
    """The names, with the first spelling for all that differ only in case or spacing."""
    first: dict[str, str] = {}
    return [name and first.setdefault("".join(name.casefold().split()), name) for name in names]


def _names_by(groups: _Texts, names: _Texts) -> dict[str, set[str]]:
    """The names that the rows of each group have."""
    found = defaultdict(set)
    for group, name in zip(groups, names, strict=True):
        if group and name:
            found[group].add(name)
    return found


def _filled(names: _Texts, groups: _Texts) -> _Texts:
    """The names, with each blank filled in from the other rows of its group, if those agree."""
    agreed = {
        group: found.pop() for group, found in _names_by(groups, names).items() if len(found) == 1
    }
    return [name or agreed.get(group or "") for name, group in zip(names, groups, strict=True)]


def _sites_file() -> str:
    return files("tira_engine.cohorts").joinpath("tcga_sites.toml").read_text(encoding="utf-8")


@cache
def _institutions_by_code() -> dict[str, str]:
    listed = tomllib.loads(_sites_file())["codes"]
    return {code: name for name, codes in listed.items() for code in codes.split()}


@cache
def _institutions_by_spelling() -> dict[str, str]:
    sites = tomllib.loads(_sites_file())
    return {
        simplified(spelling): name
        for name in sites["codes"]
        for spelling in (name, *sites["spellings"].get(name, ()))
    }

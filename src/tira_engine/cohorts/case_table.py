"""The table in which the user says whose slide each input is. Nothing is guessed from a name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tira_engine.bags.inputs import INPUT_SUFFIXES, Input
from tira_engine.cohorts.labels import PATIENT_COLUMNS, SLIDE_COLUMNS, patient_id
from tira_engine.core.errors import TiraError
from tira_engine.core.names import as_text, as_typed
from tira_engine.core.notes import Note
from tira_engine.tables.table import TableSource, is_missing, read_table


@dataclass(frozen=True)
class _Row:
    """A patient and one of their slides. The slide's suffix and folders may be left out."""

    patient: str
    slide: str

    @property
    def parts(self) -> list[str]:
        return [part for part in _parts(self.slide) if part not in (".", "..")]

    def names(self) -> set[str]:
        """The slide's name with and without its suffix, so that its feature file matches too."""
        name = self.parts[-1] if self.parts else ""
        return {name, name.rsplit(".", 1)[0]} if name.endswith(INPUT_SUFFIXES) else {name}

    def fit(self, item: Input) -> tuple[int, bool]:
        """How well an input fits this row: how many folders agree, and whether the suffix does."""
        own = _parts(as_text(str(item.path)))
        folders = 0
        for mine, its in zip(self.parts[-2::-1], own[-2::-1], strict=False):
            if mine != its:
                break
            folders += 1
        return folders, self.parts[-1] == own[-1]


def _parts(path: str) -> list[str]:
    return re.findall(r"[^/\\]+", as_typed(path).casefold())


@dataclass(frozen=True)
class CaseTable:
    """The rows of a table of patients and slides."""

    name: str
    rows: tuple[_Row, ...]

    def tie(self, items: Sequence[Input]) -> tuple[list[Input], list[str]]:
        """The inputs with their patients filled in, and the listed slides that match no input."""
        rows_by_name, items_by_name = defaultdict(list), defaultdict(list)
        for row in self.rows:
            for name in row.names():
                rows_by_name[name].append(row)
        for item in items:
            items_by_name[as_typed(item.given_name).casefold()].append(item)
        row_of: dict[Input, list[_Row]] = {}
        for name, namesakes in items_by_name.items():
            row_of |= self._paired(rows_by_name[name], namesakes)
        if not row_of:
            text = (
                f"{self.name} lists none of the inputs. Its slide column must hold names such as "
                f"'{items[0].given_name}', but begins with '{self.rows[0].slide}'."
            )
            raise TiraError(Note("no_input_listed", text))
        used = {row for rows in row_of.values() for row in rows}
        tied = [replace(i, patient=row_of[i][0].patient if i in row_of else "") for i in items]
        return tied, [row.slide for row in self.rows if row not in used]

    def _paired(self, rows: list[_Row], namesakes: list[Input]) -> dict[Input, list[_Row]]:
        """Give each row to the input of its name that fits it best. A tie is an error."""
        rows_of = defaultdict(list)
        for row in rows:
            best = max(map(row.fit, namesakes))
            meant = [item for item in namesakes if row.fit(item) == best]
            # Where several slides share the name, a row with another folder means none of these.
            if len(row.parts) > 1 and not best[0] and len(rows) + len(namesakes) > 2:
                continue
            if len({item.path.parent for item in meant}) > 1:
                text = (
                    f"'{row.slide}' in {self.name} could be {meant[0].path} or {meant[-1].path}. "
                    f"Give its folder too, as in {meant[0].path.parent.name}/{meant[0].path.name}."
                )
                raise TiraError(Note("slide_ambiguous", text, slide=row.slide))
            # Namesakes in one folder are a slide and its picture or features. The slide is the
            # one whose name was not numbered.
            rows_of[min(meant, key=lambda item: len(item.name))].append(row)
        for item, own in rows_of.items():
            if len({row.patient.casefold() for row in own}) > 1:
                text = (
                    f"{self.name} gives the slide {item.path.name} to more than one patient. If "
                    "those are several slides, give each one's folder too."
                )
                raise TiraError(Note("slide_of_two_patients", text, slide=item.path.name))
        return rows_of


def read_cases(path: TableSource) -> CaseTable:
    """Read a table with `patient` and `slide` columns. A row that lacks either ties nothing."""
    table = read_table(path, (*PATIENT_COLUMNS, *SLIDE_COLUMNS))
    patients, slides = (
        table.cells[table.find(names[0]) or table.require(*names)]
        for names in (PATIENT_COLUMNS, SLIDE_COLUMNS)
    )
    rows = [
        _Row(patient_id(patient), slide)
        for patient, slide in zip(patients, slides, strict=True)
        if slide and not is_missing(patient)
    ]
    if not rows:
        text = f"No row of {table.name} has both a patient and a slide."
        raise TiraError(Note("no_patient_with_slide", text))
    return CaseTable(table.name, tuple(dict.fromkeys(rows)))

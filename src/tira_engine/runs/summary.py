"""`scores.csv`, `descriptors.csv` and `patients.csv`, which list what an output folder holds.

They are made from the folder alone, so they say the same whichever run writes them.
"""

from collections.abc import Sequence
from pathlib import Path

from tira_engine.core.names import folder_key
from tira_engine.export.descriptor_table import DESCRIPTOR_COLUMNS, DESCRIPTORS_FILE, descriptor_row
from tira_engine.export.score_table import (
    SCORES_FILE,
    Row,
    score_columns,
    score_row,
    tasks_in,
    tasks_of,
    write_rows,
)
from tira_engine.runs.contents import Stored, read_failures, stored_results
from tira_engine.runs.patient_table import PATIENTS_FILE, patient_rows
from tira_engine.storage.files import draft_of
from tira_engine.storage.own_files import claim, csv_rows, is_claimed, make_way
from tira_engine.tables.table import read_table

# Every release has begun `descriptors.csv` with the same columns, up to this many.
_LASTING_DESCRIPTOR_COLUMNS = 9


def listed_in(out: Path) -> dict[str, Stored]:
    """Each row's result or failure, by the `folder_key` of its name."""
    results = {folder_key(stored.result.name): stored for stored in stored_results(out)}
    failures = read_failures(out).items()
    return results | {key: failure.as_stored() for key, failure in failures if key not in results}


def make_way_for_tables(out: Path, *, with_patients: bool) -> None:
    """Refuse a folder in which the user has a table of their own under one of these names."""
    make_way(out / DESCRIPTORS_FILE, _looks_like_our_descriptors)
    make_way(out / SCORES_FILE, _looks_like_our_scores)
    if with_patients:
        make_way(out / PATIENTS_FILE, _looks_like_our_patients)


def _header(path: Path) -> list[str]:
    return next(iter(csv_rows(path)), [])


def _looks_like_our_scores(path: Path) -> bool:
    tasks = tasks_in(_header(path))
    ours = score_columns(tasks)
    # Every release has begun the table with the same columns, up to the notes.
    return bool(tasks) and _can_be_remade(path, ours, ours.index("notes") + 1, tasks)


def _looks_like_our_descriptors(path: Path) -> bool:
    ours = list(DESCRIPTOR_COLUMNS)
    return _can_be_remade(path, ours, _LASTING_DESCRIPTOR_COLUMNS, ours[2:3])


def _looks_like_our_patients(path: Path) -> bool:
    header = _header(path)
    return set(header) == {"slides", *score_columns(tasks_in(header))}


def _can_be_remade(path: Path, ours: list[str], lasting: int, numbers: Sequence[str]) -> bool:
    """Whether replacing a table would lose nothing.

    It must have only `ours` as columns, and begin with the first `lasting` of them. Each slide that
    has a value under `numbers` must still have its result in the folder.
    """
    header, *rows = csv_rows(path) or [[]]
    if header[:lasting] != ours[:lasting] or set(header) - {*ours, "patient"}:
        return False
    if not rows:
        return True
    cells = read_table(path, ours).cells
    with_numbers = cells["slide"][(cells[list(numbers)] != "").any(axis=1)]
    return set(map(folder_key, with_numbers)) <= set(listed_in(path.parent))


def write_tables(out: Path, first: Sequence[str] = (), without: str | None = None) -> None:
    """List the folder, beginning with the names in `first`. The caller holds the folder's lock.

    A slide's files are changed only after the tables have been written `without` it. So wherever a
    run is killed, a row may be missing, but none is wrong.
    """
    listed = listed_in(out)
    keys = dict.fromkeys([*map(folder_key, first), *listed])
    left_out = without and folder_key(without)
    entries = [listed[key] for key in keys if key in listed and key != left_out]
    patients = patient_rows(entries)
    make_way_for_tables(out, with_patients=bool(patients))
    # A descriptor table with a patient column is read by patient, so every row must have one.
    are_all_tied = all(entry.origin.patient for entry in entries)
    tasks = tasks_of(entry.result for entry in entries)
    tables = {
        SCORES_FILE: [_score_row(entry, tasks) for entry in entries],
        DESCRIPTORS_FILE: [_descriptor_row(entry, are_all_tied) for entry in entries],
        PATIENTS_FILE: patients,
    }
    for name, rows in tables.items():
        _write_own(rows, out / name)


def _score_row(entry: Stored, tasks: Sequence[str]) -> Row:
    row = score_row(entry.result, tasks) | {"patient": entry.origin.patient}
    return row | ({"trained_on": 1} if entry.origin.is_training_patient else {})


def _descriptor_row(entry: Stored, with_patient: bool) -> Row:
    row = descriptor_row(entry.result)
    return row | {"patient": entry.origin.patient} if with_patient else row


def _write_own(rows: list[Row], path: Path) -> None:
    """Write a table and record it as ours. With no rows, delete it."""
    if not rows:
        if is_claimed(path) or path.name != PATIENTS_FILE:
            path.unlink(missing_ok=True)
        return
    with draft_of(path) as draft:
        write_rows(rows, draft)
        claim(path, draft)
        draft.replace(path)

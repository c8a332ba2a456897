"""`scores.csv`, `descriptors.csv` and `patients.csv`, which list what an output folder holds.

They are made from the folder alone, so they say the same whichever run writes them.
"""

from collections.abc import Sequence
from pathlib import Path

from tira_engine.core.names import folder_key
from tira_engine.export.descriptor_table import DESCRIPTORS_FILE, descriptor_row
from tira_engine.export.score_table import SCORES_FILE, Row, score_row, write_rows
from tira_engine.prediction.result import ModelInfo, Prediction, Status
from tira_engine.runs.contents import Stored, read_failures, stored_results
from tira_engine.runs.patient_table import PATIENTS_FILE, patient_rows
from tira_engine.storage.files import draft_of
from tira_engine.storage.own_files import claim, csv_rows, is_claimed, make_way
from tira_engine.tables.table import read_table

_BLANK = Prediction("", Status.OK, ModelInfo("", "", ()))
_COLUMNS = {SCORES_FILE: list(score_row(_BLANK)), DESCRIPTORS_FILE: list(descriptor_row(_BLANK))}
# Every release has begun its tables with the same columns, up to this many.
_LASTING_COLUMNS = 9


def listed_in(out: Path) -> dict[str, Stored]:
    """Each row's result or failure, by the `folder_key` of its name."""
    results = {folder_key(stored.result.name): stored for stored in stored_results(out)}
    failures = read_failures(out).items()
    return results | {key: failure.as_stored() for key, failure in failures if key not in results}


def make_way_for_tables(out: Path, *, with_patients: bool) -> None:
    """Refuse a folder in which the user has a table of their own under one of these names."""
    for name in (DESCRIPTORS_FILE, SCORES_FILE):
        make_way(out / name, _looks_ours)
    if with_patients:
        make_way(out / PATIENTS_FILE, _looks_like_our_patients)


def _looks_ours(path: Path) -> bool:
    """Whether it has our columns alone, and no numbers that the folder could not give again."""
    header, *rows = csv_rows(path) or [[]]
    ours = _COLUMNS[path.name]
    if header[:_LASTING_COLUMNS] != ours[:_LASTING_COLUMNS] or set(header) - {*ours, "patient"}:
        return False
    if not rows:
        return True
    cells = read_table(path, ours).cells
    with_numbers = cells["slide"][cells[ours[2]] != ""]
    return set(map(folder_key, with_numbers)) <= set(listed_in(path.parent))


def _looks_like_our_patients(path: Path) -> bool:
    return set(next(iter(csv_rows(path)), [])) == {"slides", *_COLUMNS[SCORES_FILE]}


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
    # Readers take each row of a table with this column to name a patient.
    are_all_tied = all(entry.origin.patient for entry in entries)
    tables = {
        SCORES_FILE: [_score_row(entry) for entry in entries],
        DESCRIPTORS_FILE: [_descriptor_row(entry, are_all_tied) for entry in entries],
        PATIENTS_FILE: patients,
    }
    for name, rows in tables.items():
        _write_own(rows, out / name)


def _score_row(entry: Stored) -> Row:
    row = score_row(entry.result) | {"patient": entry.origin.patient}
    return row | ({"trained_on": 1} if entry.origin.is_training_patient else {})


def _descriptor_row(entry: Stored, with_patient: bool) -> Row:
    row = descriptor_row(entry.result)
    return row | {"patient": entry.origin.patient} if with_patient else row


def _write_own(rows: list[Row], path: Path) -> None:
    if not rows:
        if is_claimed(path) or path.name != PATIENTS_FILE:
            path.unlink(missing_ok=True)
        return
    with draft_of(path) as draft:
        write_rows(rows, draft)
        claim(path, draft)
        draft.replace(path)

"""`M.records/`, which lies beside the model folder `M` and holds all that names its patients.

People share model folders, so a card lists only public TCGA barcodes. Hashing the other ids would
not hide them, because every possible record number can be tried.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.tables.table import read_table, write_table

OUT_OF_FOLD_FILE = "out_of_fold.csv"
# Separates the names in the column `files`. No file's name can contain it.
FILE_SEPARATOR = "/"


def is_public(patient_id: str) -> bool:
    return bool(re.fullmatch(r"TCGA-[A-Z0-9]{2}-[A-Z0-9]{4}", patient_id))


def records_file(model_folder: Path | str) -> Path:
    """The table of the model's training patients and their held-out scores."""
    folder = Path(model_folder).resolve()
    return folder.parent / f"{folder.name}.records" / OUT_OF_FOLD_FILE


def read_rows(path: Path) -> pd.DataFrame:
    """The cells of an `out_of_fold.csv`, as text."""
    table = read_table(path, ("patient", "model_id"))
    return table.cells.rename(columns={table.require("patient"): "patient"})


def find_records(model_folder: Path, name: str, model_id: str) -> pd.DataFrame | None:
    """The rows of the records of the model with this id, or None if they are not beside it."""
    return next((rows for _, rows in own_records(model_folder, name, model_id)), None)


def own_records(
    model_folder: Path, name: str, model_id: str
) -> Iterator[tuple[Path, pd.DataFrame]]:
    """Each file of records of this very model. A renamed folder finds them by the model's name."""
    folder = model_folder.resolve()
    for path in map(records_file, (folder, folder.parent / Path(name).name)):
        for candidate in (path, _set_aside(path, model_id)):
            rows = _our_rows(candidate)
            if rows is not None and set(rows["model_id"]) == {model_id}:
                yield candidate, rows


def require_room_for_records(model_folder: Path) -> None:
    """Refuse, before any work is done, to write records over something of the user's."""
    path = records_file(model_folder)
    if path.parent.is_file() or (path.exists() and _our_rows(path) is None):
        found = path if path.exists() else path.parent
        text = (
            f"{found} is in the way of the model's records. Move it, or give the model another "
            "name."
        )
        raise TiraError(Note("records_in_the_way", text, file=str(found)))


def write_records(rows: pd.DataFrame, model_folder: Path, model_id: str) -> None:
    """Save a row for each training patient. An earlier model's records are kept beside them."""
    require_room_for_records(model_folder)
    path = records_file(model_folder)
    earlier = _our_rows(path)
    if earlier is not None and (earlier_id := earlier["model_id"].iloc[0]) != model_id:
        path.replace(_set_aside(path, earlier_id))
    write_table(rows.assign(model_id=model_id), path)


def _set_aside(path: Path, model_id: str) -> Path:
    return path.with_stem(f"{path.stem}-{model_id}")


def _our_rows(path: Path) -> pd.DataFrame | None:
    """None if the file is missing, damaged, or not one that we wrote."""
    try:
        rows = read_rows(path)
    except (TiraError, OSError):
        return None
    is_ours = "model_id" in rows and rows["model_id"].str.fullmatch("[0-9a-f]{8}").all()
    return rows if is_ours else None

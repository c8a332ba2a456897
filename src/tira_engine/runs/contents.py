"""What an output folder holds: a result in each slide's subfolder, and the inputs that failed."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Self

from pydantic import BaseModel, TypeAdapter, ValidationError

from tira_engine.core.errors import TiraError
from tira_engine.core.names import as_text, folder_key, safe_name
from tira_engine.core.notes import Note
from tira_engine.prediction.result import ModelInfo, Prediction, Status
from tira_engine.prediction.result_file import RESULT_FILE, read_result
from tira_engine.runs.origin import Origin
from tira_engine.storage.files import writing
from tira_engine.storage.fingerprint import file_state
from tira_engine.storage.own_files import bookkeeping
from tira_engine.storage.places import file_name, without_folders


@dataclass(frozen=True)
class Stored:
    """A result without its tiles, which is enough for a row of the tables."""

    result: Prediction
    origin: Origin = field(default_factory=Origin)


def stored_result(out: Path, name: str) -> Stored | None:
    """A slide's result. None if it is missing or damaged, or is in a renamed copy of its folder."""
    file = out / safe_name(name) / RESULT_FILE
    with suppress(TiraError, OSError):
        stored = _read(file, file_state(file))
        if folder_key(stored.result.name) == folder_key(name):
            return stored
    return None


@lru_cache(maxsize=50_000)
def _read(file: Path, state: object) -> Stored:
    """Remembered while the file's `state` lasts, since the tables are written after each slide."""
    result = read_result(file, with_tiles=False)
    return Stored(result, Origin.stored_in(file, result.source, result.tiling.slide))


def stored_results(out: Path) -> list[Stored]:
    names = sorted(file.parent.name for file in out.glob(f"[!.]*/{RESULT_FILE}"))
    return [stored for name in names if (stored := stored_result(out, name))]


class Failure(BaseModel):
    """An input that failed. It has no folder, so this keeps its row for later runs to list."""

    name: str
    model: ModelInfo
    file_name: str
    code: str
    text: str
    place: str
    patient: str
    is_missing: bool

    @classmethod
    def of(cls, result: Prediction, origin: Origin, *, is_missing: bool) -> Self:
        return cls(
            name=result.name,
            model=result.model,
            file_name=as_text(file_name(result.source)),
            code=result.reason,
            text=as_text(without_folders(result.notes[0], result.source)),
            place=origin.place,
            patient=origin.patient,
            is_missing=is_missing,
        )

    def as_stored(self) -> Stored:
        notes = (Note(self.code, self.text),)
        result = Prediction(self.name, Status.FAILED, self.model, self.file_name, notes)
        return Stored(result, Origin(patient=self.patient))


_FAILURES = TypeAdapter(dict[str, Failure])


def _failures_file(out: Path) -> Path:
    return bookkeeping(out) / "failures.json"


def read_failures(out: Path) -> dict[str, Failure]:
    """The inputs that failed, by the `folder_key` of their names."""
    with suppress(FileNotFoundError, ValidationError):
        return _FAILURES.validate_json(_failures_file(out).read_bytes())
    return {}


def write_failures(failures: dict[str, Failure], out: Path) -> None:
    if failures != read_failures(out):
        with writing(_failures_file(out)) as draft:
            draft.write_bytes(_FAILURES.dump_json(failures))

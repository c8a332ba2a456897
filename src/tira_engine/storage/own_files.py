"""Telling the files that we wrote in an output folder from the user's own, which must stay.

A hidden folder in it keeps the hash of each file that we wrote, and the lock that runs share.
"""

import csv
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tira_engine.core.errors import InTheWayError
from tira_engine.core.names import folder_key, unique_name
from tira_engine.storage.files import sha256, write_text

_HEAD_BYTES = 2**20


def bookkeeping(folder: Path) -> Path:
    """The hidden subfolder of an output folder."""
    return folder / ".tira"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs from changing an output folder meanwhile. It cannot be nested."""
    bookkeeping(folder).mkdir(parents=True, exist_ok=True)
    with FileLock(bookkeeping(folder) / "lock"):
        yield


def _hash_file(path: Path) -> Path:
    return bookkeeping(path.parent) / f"{path.name}.sha256"


def claim(path: Path, draft: Path | None = None) -> None:
    """Record a file as ours. Given the `draft` that is about to replace it, record both."""
    hashes = [sha256(file) for file in (path, draft) if file and file.is_file()]
    write_text(_hash_file(path), "\n".join(hashes))


def is_claimed(path: Path) -> bool:
    """Whether a file is just as we wrote it."""
    with suppress(OSError):
        return sha256(path) in _hash_file(path).read_text("ascii", "replace").split()
    return False


def require_replaceable(path: Path, looks_ours: Callable[[Path], bool] = lambda _: False) -> None:
    """Refuse a file of the user's at `path`, as `make_way` would, but change nothing."""
    if path.exists() and not is_claimed(path) and not (path.is_file() and looks_ours(path)):
        raise InTheWayError(path)


def make_way(path: Path, looks_ours: Callable[[Path], bool] = lambda _: False) -> None:
    """See to it that nothing of the user's is lost if `path` is now replaced or deleted.

    Earlier releases recorded nothing, so a file that `looks_ours` passes too. If it was edited
    since we recorded it, it is first renamed. Any other file is refused.
    """
    if not path.exists() or is_claimed(path):
        return
    require_replaceable(path, looks_ours)
    if _hash_file(path).exists():
        path.rename(_unused(path.with_stem(f"{path.stem} edited")))


def unused_or_ours(path: Path) -> Path:
    """`path`, or a numbered one beside it if the user has a file there."""
    return path if is_claimed(path) else _unused(path)


def _unused(path: Path) -> Path:
    taken = {folder_key(entry.stem) for entry in path.parent.glob(f"*{path.suffix}")}
    return path.with_stem(unique_name(path.stem, taken))


def csv_rows(path: Path) -> list[list[str]]:
    """The rows of a file that may be one of our tables. There are none if it is no such text."""
    with suppress(UnicodeError, csv.Error), path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))
    return []


def holds(path: Path, mark: bytes) -> bool:
    """Whether a file has these bytes near either end, as ours do even when they are damaged."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        file.seek(max(len(head), path.stat().st_size - _HEAD_BYTES))
        return mark in head + file.read()

"""Writing files whole or not at all, and the places where the program keeps its own."""

import hashlib
import os
import platform
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note

# A draft names its machine and process, so that no other run takes it for abandoned.
_DRAFT_PREFIX = f".tira-{zlib.crc32(platform.node().encode()):08x}-"


def cache_dir() -> Path:
    """Where results that can be computed again are kept."""
    return Path(os.environ.get("TIRA_CACHE_DIR") or platformdirs.user_cache_dir("napari-tira"))


def choices_dir() -> Path:
    """Where the precision that each encoder proved on this machine is remembered."""
    return cache_dir() / "precision"


def data_dir() -> Path:
    """Where the worklist and the viewer's choices are kept."""
    return Path(os.environ.get("TIRA_DATA_DIR") or platformdirs.user_data_dir("napari-tira"))


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden temporary path beside `path`, which is deleted afterwards.

    If the process is killed first, the next write to that folder deletes it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    for left in path.parent.glob(f"{_DRAFT_PREFIX}*.part"):
        if not psutil.pid_exists(int(left.name.split("-")[2])):
            _discard(left)
    draft = path.with_name(f"{_DRAFT_PREFIX}{os.getpid()}-{uuid.uuid4().hex[:12]}.part")
    try:
        yield draft
    except OSError as error:
        if error.errno and draft.name in str(error.filename or draft):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        _discard(draft)


def _discard(draft: Path) -> None:
    shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError):
        draft.unlink()


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A path to write a file or folder at, which becomes `path` only on success."""
    with draft_of(path) as draft:
        yield draft
        # Flush first, or a power cut could leave an empty file under the new name.
        for written in draft.iterdir() if draft.is_dir() else [draft]:
            with written.open("r+b") as file:
                os.fsync(file.fileno())
        if draft.is_dir() and path.is_dir():
            path.rmdir()
        draft.replace(path)


def write_text(path: Path, text: str) -> None:
    with writing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")


def require_unused(folder: Path) -> None:
    """Refuse to put a model where something already is."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        text = f"{folder} already exists and is not empty. Choose another folder."
        raise TiraError(Note("folder_in_use", text, name=folder.name))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

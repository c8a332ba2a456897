"""Writing files whole or not at all, and the places where the program keeps its own."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from tira_engine.errors import TiraError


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
def writing(path: Path) -> Iterator[Path]:
    """A hidden path to write a file or folder at, which becomes `path` only on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
        if draft.is_dir() and path.is_dir():
            path.rmdir()
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with writing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def require_unused(folder: Path) -> None:
    """Refuse to put a model where something already is."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise TiraError(f"{folder} already exists and is not empty. Choose another --out.")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def safe_name(name: str) -> str:
    """A slide's name as one path component that is valid on every system."""
    name = re.sub(r'[<>:"/\\|?*\x00-\x1f]|^\.|[. ]$', "_", name) or "_"
    # Windows keeps these names for devices, whatever follows the dot.
    return re.sub(r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)", r"\1_", name)


def unique_name(name: str, taken: set[str]) -> str:
    """`name`, numbered if its file name is in `taken`, to which it is then added."""
    unique, number = name, 1
    while safe_name(unique).casefold() in taken:
        number += 1
        unique = f"{name} ({number})"
    taken.add(safe_name(unique).casefold())
    return unique

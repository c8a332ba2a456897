"""Embeddings kept on disk, by slide content and recipe.

An entry is a folder of small parts, each named by its hash. So an interrupted run keeps what it
finished, two runs can add to one entry, and a damaged part costs only its own tiles.
A cache that cannot be written to is no reason to fail.
"""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.storage.files import cache_dir, choices_dir, sha256, writing
from tira_engine.storage.fingerprint import file_state, fingerprint, work_fingerprint

_DEFAULT_LIMIT_GB = 10.0
# The folder may be shared with other things, so only what has these names is counted or deleted.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}")
_PART_NAME = re.compile(r"[0-9a-f]{32}\.npz|\.tira-.*\.part")
_CHOICE_NAME = re.compile(r"[0-9a-f]{24}(\.lock)?")
Arrays = dict[str, Any]


class CacheEntry:
    """The parts stored under one key. With `enabled` off, it holds and keeps nothing."""

    def __init__(self, *key: object, enabled: bool = True) -> None:
        self._folder = _entries_dir() / work_fingerprint(*key) if enabled else None

    def parts(self) -> Iterator[Arrays]:
        if self._folder is None:
            return
        with suppress(OSError):
            os.utime(self._folder)
        for path in sorted(self._folder.glob("*.npz")):
            if _PART_NAME.fullmatch(path.name) and (content := _whole_content(path)):
                with np.load(BytesIO(content)) as part:
                    yield dict(part)

    def add(self, **arrays: Any) -> None:
        """Store these arrays as one more part. Those that are None are left out."""
        if self._folder is None:
            return
        buffer = BytesIO()
        np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
        content = buffer.getvalue()
        with suppress(OSError), writing(self._folder / _part_name(content)) as draft:
            draft.write_bytes(content)


def _part_name(content: bytes) -> str:
    return f"{fingerprint(content)}.npz"


def _whole_content(path: Path) -> bytes | None:
    """A part's bytes. None if another run has pruned it, or if it is damaged and so is deleted."""
    with suppress(OSError):
        content = path.read_bytes()
        if path.name == _part_name(content):
            return content
        path.unlink()
    return None


def content_digest(files: Sequence[Path], *, remember: bool) -> str:
    """A fingerprint of the files' bytes. They are read again only if one has been touched."""
    return fingerprint(_remembered_hashes(files, remember))


def remembered_sha256(path: Path, remember: bool = True) -> str:
    return _remembered_hashes([path], remember)[0]


def _remembered_hashes(files: Sequence[Path], remember: bool) -> tuple[str, ...]:
    """Each file's SHA-256. They share one cache entry, since a Zarr may have 100,000 files."""
    states = tuple((str(path.resolve()), *file_state(path)) for path in files)
    entry = CacheEntry("digests", states, enabled=remember)
    for part in entry.parts():
        return tuple(part["digests"].tolist())
    digests = _hashes_in_state(tuple(files), states)
    entry.add(digests=digests)
    return digests


@functools.lru_cache(maxsize=8)
def _hashes_in_state(files: tuple[Path, ...], states: object) -> tuple[str, ...]:
    """Remembered in memory too: one prediction asks several times, even with the cache off."""
    return tuple(map(sha256, files))


def limit_bytes() -> int:
    given = os.environ.get("TIRA_CACHE_GB") or _DEFAULT_LIMIT_GB
    try:
        return int(float(given) * 1e9)
    except (ValueError, OverflowError) as error:
        text = f"TIRA_CACHE_GB must be a number, such as 10; not '{given}'."
        raise TiraError(Note("bad_option", text, option="TIRA_CACHE_GB")) from error


def size_bytes() -> int:
    return sum(size for _, size, _ in _entries())


def prune(keep_bytes: int) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    kept = 0
    for _, size, folder in sorted(_entries(), reverse=True):
        kept += size
        if kept > keep_bytes:
            with suppress(OSError):
                for part in _parts_in(folder):
                    part.unlink(missing_ok=True)
                folder.rmdir()


def clear() -> None:
    """Delete every entry, and the precisions that were chosen."""
    prune(-1)
    for choice in choices_dir().glob("*"):
        if _CHOICE_NAME.fullmatch(choice.name):
            choice.unlink(missing_ok=True)


def _entries() -> Iterator[tuple[float, int, Path]]:
    """Time of last use, size and folder of each entry."""
    for folder in _entries_dir().glob("*"):
        # Another run may be pruning too.
        with suppress(OSError):
            is_entry = _ENTRY_NAME.fullmatch(folder.name) and not folder.is_symlink()
            if is_entry and (parts := _parts_in(folder)):
                yield folder.stat().st_mtime, sum(part.stat().st_size for part in parts), folder


def _parts_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _PART_NAME.fullmatch(path.name)]


def _entries_dir() -> Path:
    return cache_dir() / "embeddings"

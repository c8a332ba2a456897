"""Telling whether a slide's files have changed, by their sizes and dates alone.

A worklist asks this of every slide each time it is shown, so no pixels are read.
"""

from functools import lru_cache
from pathlib import Path

from tira_engine.slides.readers import slide_files
from tira_engine.storage.fingerprint import files_fingerprint


def slide_fingerprint(path: Path) -> str | None:
    """A text that changes when any of the slide's files does, or None if they are out of reach.

    Worklists store it, so its form must stay as it is.
    """
    try:
        own = path.stat()
        files = (
            _files(path, path.parent.stat().st_mtime_ns) if path.is_file() else slide_files(path)
        )
        of_files = files_fingerprint(file for file in files if file.exists())
    except OSError:
        return None
    return f"{own.st_size} {own.st_mtime_ns} and {of_files[:20]}"


@lru_cache(maxsize=4096)
def _files(path: Path, folder_date_ns: int) -> list[Path]:
    """The slide's files, remembered until their folder changes: DICOM needs every file read."""
    return slide_files(path)


def has_changed(path: Path, fingerprint: str | None) -> bool:
    """Whether a slide no longer has this fingerprint. One that is out of reach has not changed."""
    return slide_fingerprint(path) not in (None, fingerprint)

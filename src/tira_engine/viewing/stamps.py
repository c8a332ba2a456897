"""Telling quickly whether a slide's files are still as they were."""

import hashlib
from functools import lru_cache
from pathlib import Path

from tira_engine.slides.readers import slide_files
from tira_engine.storage.files import sizes_and_dates

_OTHERS = " and "


def file_stamp(path: Path) -> str | None:
    """Changes when any of the slide's files does. None while it is out of reach."""
    try:
        return _OTHERS.join([_listed([path]), _of_parts(path)])
    except OSError:
        return None


def _listed(files: list[Path]) -> str:
    return " ".join(f"{size} {date}" for size, date in sizes_and_dates(files))


def _of_parts(path: Path) -> str:
    parts = _parts(path, path.parent.stat().st_mtime_ns) if path.is_file() else slide_files(path)
    present = [part for part in parts if part.exists()]
    return hashlib.sha256(_listed(present).encode()).hexdigest()[:20]


@lru_cache(maxsize=4096)
def _parts(path: Path, folder_date_ns: int) -> list[Path]:
    """Finding a DICOM file's siblings reads its whole folder, so it waits for that to change."""
    return slide_files(path)


def has_changed(path: Path, stamp: str | None) -> bool:
    now = file_stamp(path)
    if now is None or stamp is None or _OTHERS in stamp:
        return now is not None and now != stamp
    return _has_changed_since_old_stamp(path, stamp)


def _has_changed_since_old_stamp(path: Path, stamp: str) -> bool:
    """Up to 0.4.0, a stamp listed the path, and then the DICOM or MRXS files in its folder."""
    folder = path.with_suffix("") if path.suffix.lower() == ".mrxs" else path
    inner = (file for file in folder.glob("[!.]*") if file.suffix.lower() in (".dcm", ".dat"))
    return not f"{_listed([path, *sorted(inner)])} ".startswith(f"{stamp} ")

"""Telling quickly whether a slide's files are still as they were."""

from pathlib import Path

from tira_engine.files import sizes_and_dates


def file_stamp(path: Path) -> str | None:
    """Changes when the slide does. None while it is out of reach, as on an unplugged disk."""
    # DICOM and MRXS keep their pixels in a folder, whose own date misses a file overwritten in it.
    folder = path.with_suffix("") if path.suffix.lower() == ".mrxs" else path
    try:
        inner = (file for file in folder.glob("[!.]*") if file.suffix.lower() in (".dcm", ".dat"))
        files = [path, *sorted(inner)]
        return " ".join(f"{size} {date}" for size, date in sizes_and_dates(files))
    except OSError:
        return None


def has_changed(path: Path, stamp: str | None) -> bool:
    """A stored stamp may cover only the first of the files."""
    now = file_stamp(path)
    return now is not None and not f"{now} ".startswith(f"{stamp} ")

"""Which DICOM files make up which slide. A slide is one series, and any of its files opens it."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_MAGIC_AT, _MAGIC = 128, b"DICM"


def is_dicom(file: Path) -> bool:
    """By its suffix or, since archives name their files by number alone, by its first bytes."""
    suffix = file.suffix.lower()
    if suffix in (".dcm", ".dicom"):
        return not file.is_dir()
    if suffix.strip(".0123456789") or file.name.upper() == "DICOMDIR" or not file.is_file():
        return False
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(_MAGIC_AT + len(_MAGIC))[_MAGIC_AT:] == _MAGIC
    return False


def dicom_series(folder: Path) -> list[list[Path]]:
    """The files of each slide in a folder."""
    series = defaultdict(list)
    for file in sorted(filter(is_dicom, folder.glob("[!.]*"))):
        series[_series_id(file)].append(file)
    return list(series.values())


def files_of_slide(file: Path) -> list[Path]:
    return next((files for files in dicom_series(file.parent) if file in files), [file])


def _series_id(file: Path) -> str:
    import pydicom

    try:
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
        return str(header.SeriesInstanceUID)
    except Exception:  # A damaged file stands alone, and is refused when it is opened.
        return file.name

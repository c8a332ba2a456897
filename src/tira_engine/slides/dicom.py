"""Which DICOM files make up which slide. A slide is one series, and any of its files opens it."""

from collections import defaultdict
from pathlib import Path


def dicom_series(folder: Path) -> list[list[Path]]:
    """The files of each slide in a folder."""
    series = defaultdict(list)
    for file in sorted(folder.glob("[!.]*.[dD][cC][mM]")):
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

"""OME-Zarr: a slide that is a folder."""

from pathlib import Path

# What the top of a Zarr holds: the first in version 3 of the format, the others in version 2.
METADATA_FILES = ("zarr.json", ".zattrs", ".zgroup", ".zarray")


def is_zarr(path: Path) -> bool:
    return path.is_dir() and (
        path.suffix.lower() == ".zarr" or any((path / name).is_file() for name in METADATA_FILES)
    )


def zarr_files(folder: Path) -> list[Path]:
    """Without the hidden files that systems leave, which come and go."""
    found = filter(Path.is_file, folder.rglob("*"))
    return sorted(one for one in found if one.name in METADATA_FILES or one.name[0] != ".")

"""The HDF5 container of our feature and result files: a JSON header, and checksummed arrays."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tira_engine.core.arrays import MAX_TILES
from tira_engine.core.errors import DamagedFileError, TiraError
from tira_engine.core.notes import Note
from tira_engine.storage.files import writing
from tira_engine.storage.hdf5_trial import require_safe_to_open

HEADER = "tira"
# The header's key for `runs.origin.Origin`, as stored files spell it.
ORIGIN = "stamp"
MAX_ARRAY_BYTES = 16 * 2**30
_MOST_COMPRESSED = 100
# How a file begins whose structure is under checksums, as ours is.
_CHECKSUMMED_START = b"\x89HDF\r\n\x1a\n\x02"
_CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Kind:
    """What a container holds, and the newest format of it that this release reads and writes."""

    name: str
    format_version: int


def write_container(
    path: Path, kind: Kind, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Write the file whole or not at all. Arrays that are None are left out."""
    content = {"kind": kind.name, "format_version": kind.format_version, **header}
    # In memory first: on a full disk, h5py drops some errors and leaves a cut file as if whole.
    with h5py.File(buffer := BytesIO(), "w", libver="v108") as file:
        # Fixed-length text is under HDF5's own checksums. Variable-length text is not, and damage
        # to it can hang the library.
        file.attrs[HEADER] = np.bytes_(json.dumps(content))
        for key, array in arrays.items():
            if array is not None:
                file.create_dataset(key, data=array, fletcher32=array.size > 0)
    with writing(path) as draft:
        draft.write_bytes(buffer.getvalue())


@contextmanager
def opened(path: Path, kind: Kind) -> Iterator[h5py.File]:
    """An HDF5 file, with whatever goes wrong while reading it reported under its name."""
    if path.is_dir():
        text = f"{path} is a folder, not a {kind.name} file. Name the .h5 file in it."
        raise TiraError(Note("unreadable", text, name=path.name))
    if not path.is_file():
        raise TiraError(Note("unreadable", f"{path} does not exist.", name=path.name))
    try:
        if not _guards_itself(path):
            require_safe_to_open(path)
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except ChildProcessError as error:
        text = f"{path.name} cannot be checked: {error}. Reinstall TIRA."
        raise TiraError(Note("unreadable", text, name=path.name)) from error
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise DamagedFileError(
            f"{path.name} is damaged or is not a {kind.name} file ({cause}). Copy it again, or "
            "make it again."
        ) from error


def _guards_itself(path: Path) -> bool:
    """Whether the file is written as ours are, so that the library notices damage by itself."""
    with path.open("rb") as raw:
        if raw.read(len(_CHECKSUMMED_START)) != _CHECKSUMMED_START:
            return False
    with h5py.File(path, "r", locking=False) as file:
        return HEADER in file.attrs and file.attrs.get_id(HEADER).dtype.kind == "S"


def read_header(file: h5py.File, kind: Kind) -> dict[str, Any]:
    name = Path(file.filename).name
    header: dict[str, Any] = json.loads(file.attrs[HEADER])
    if header["kind"] != kind.name:
        text = f"{name} is a {header['kind']} file, not a {kind.name} file."
        raise TiraError(Note("unreadable", text, name=name))
    if header["format_version"] > kind.format_version:
        text = f"{name} was written by a newer napari-tira. Upgrade to open it."
        raise TiraError(Note("newer_format", text, name=name))
    return header


def stored_origin(path: Path) -> str:
    """A run's record of where a file came from. Empty if the file is damaged or has none."""
    with suppress(TiraError), opened(path, Kind("TIRA", 0)) as file:
        return str(json.loads(file.attrs[HEADER]).get(ORIGIN) or "")
    return ""


def read_array(file: h5py.File, key: str) -> Any:
    """A whole dataset, or None if the file has none of that name."""
    if key not in file:
        return None
    is_here = isinstance(file.get(key, getlink=True), h5py.HardLink)
    if not is_here or file[key].external or file[key].is_virtual:
        raise ValueError(f"its '{key}' lie in another file")
    if file[key].dtype.hasobject:
        raise ValueError(f"its '{key}' are not numbers")
    size_bytes = file[key].nbytes
    if size_bytes > MAX_ARRAY_BYTES or max(file[key].shape[:2], default=0) > MAX_TILES:
        raise ValueError(
            f"'{key}' is over the limit of {MAX_ARRAY_BYTES >> 30} GB or {MAX_TILES:,} tiles"
        )
    # What was never written reads as zeros, as when an extraction was killed halfway.
    if size_bytes and file[key].id.get_space_status() != h5py.h5d.SPACE_STATUS_ALLOCATED:
        raise ValueError(f"its '{key}' were not all written")
    if size_bytes > _MOST_COMPRESSED * (file[key].id.get_storage_size() + 2**20):
        raise ValueError(f"'{key}' would unpack to over {_MOST_COMPRESSED} times its size")
    if size_bytes and file[key].fletcher32:
        return _checksummed_array(file[key], key)
    return np.asarray(file[key])


def _checksummed_array(dataset: h5py.Dataset, key: str) -> Any:
    """Read an array and check the index of its chunks, which has no checksum as the chunks do."""
    broken = ValueError(f"the index of its '{key}' is broken")
    chunks: list[Any] = []
    dataset.id.chunk_iter(chunks.append)
    # The library crashes on a chunk that is too short to hold its checksum.
    if any(chunk.size <= _CHECKSUM_BYTES for chunk in chunks):
        raise broken
    array = np.asarray(dataset)
    # A chunk that the index cannot find reads as zeros, and fails only when asked for by itself.
    for corner in (tuple(side.start for side in chunk) for chunk in dataset.iter_chunks()):
        if not array[corner]:
            try:
                dataset.id.read_direct_chunk(corner)
            except (OSError, RuntimeError) as error:
                raise broken from error
    return array

"""The one way to ask "has this changed": make a fingerprint, and compare it with the stored one.

Fingerprints name cache entries, a study's runs and the worklist's results on users' disks. So the
same value must give the same fingerprint in every later release, or that work would be lost.
`tests/engine/test_fingerprint.py` pins them.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import Field, dataclass, fields, is_dataclass
from pathlib import Path, PurePath
from typing import Any

# Raise this when the same slide would give other tiles, flaws or features.
_PIPELINE_VERSION = 3
_FORMERLY, _LEFT_OUT = "formerly", "left out"
# Metadata for a dataclass field that never counts in a fingerprint.
NOT_FINGERPRINTED = {_LEFT_OUT: True}
_SHOWN_IN_FULL = (type(None), int, float, str, bytes, PurePath)


def fingerprint(value: object) -> str:
    """A short text that changes whenever the value does.

    A record may gain a field and keep its fingerprints. In a pydantic model, such as a model card,
    no field counts while it has its default. In a dataclass, mark the new field with `formerly`.

    Args:
        value: Text, bytes, a number, a path, a NumPy array or None; or tuples, lists, sets,
            mappings, dataclasses and pydantic models of those.

    Returns:
        32 hexadecimal digits. Any beginning of them serves as a shorter fingerprint.

    Raises:
        TypeError: The value holds something else, whose changes could go unnoticed.
    """
    if not isinstance(value, bytes):
        value = (value if isinstance(value, str) else _spelled(value)).encode()
    return hashlib.sha256(value).hexdigest()[:32]


def work_fingerprint(*inputs: object) -> str:
    """The fingerprint of whatever this version of the pipeline makes from these inputs."""
    return fingerprint((_PIPELINE_VERSION, *inputs))


def files_fingerprint(files: Iterable[Path | str]) -> str:
    """A fingerprint of the files' sizes and dates. It is quick, since no file is read.

    Raises:
        OSError: A file is missing or out of reach.
    """
    stats = (Path(file).stat() for file in files)
    return fingerprint(" ".join(f"{stat.st_size} {stat.st_mtime_ns}" for stat in stats))


def file_state(path: Path) -> tuple[int, int, int, int]:
    """What the file system says of a file, for remembering what was read from it.

    Unlike size and date, this also changes when a file is replaced by one with the same date.
    """
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def formerly(value: object) -> Mapping[str, object]:
    """Metadata for a new dataclass field: the value that does what was done without the field.

    While the field has that value it does not count, so earlier fingerprints still match. The value
    is given apart from the default, so that changing the default does change the fingerprint.
    """
    return {_FORMERLY: value}


@dataclass(frozen=True)
class Shaped:
    """Fingerprinted as a dataclass of this name and these fields would be.

    It keeps the fingerprints of a record whose fields have since been rearranged.
    """

    name: str
    fields: Mapping[str, object]


def _spelled(value: object) -> str:
    """The whole value as text. For plain values and dataclasses, that is their usual `repr`."""
    if isinstance(value, _SHOWN_IN_FULL):
        return repr(value)
    if isinstance(value, tuple):
        return f"({_listed(value)}{',' * (len(value) == 1)})"
    if isinstance(value, list):
        return f"[{_listed(value)}]"
    if isinstance(value, Mapping):
        pairs = (f"{_spelled(key)}: {_spelled(part)}" for key, part in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, Set):
        return f"set({sorted(map(_spelled, value))})"
    return _spelled_object(value)


def _spelled_object(value: object) -> str:
    # Imported late, so that a record can mark its fields without slowing the start of a command.
    import numpy as np

    if isinstance(value, np.generic):
        return repr(value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"array({value.dtype.str}, {value.shape}, {fingerprint(value.tobytes())})"
    name = value.name if isinstance(value, Shaped) else type(value).__name__
    return f"{name}({', '.join(f'{key}={_spelled(part)}' for key, part in _fields_of(value))})"


def _listed(values: Iterable[object]) -> str:
    return ", ".join(map(_spelled, values))


def _fields_of(record: object) -> Iterator[tuple[str, object]]:
    """The names and values of the fields that count."""
    from pydantic import BaseModel

    if isinstance(record, Shaped):
        yield from record.fields.items()
    elif isinstance(record, BaseModel):
        declared = type(record).model_fields
        for name, value in sorted(record):
            if value != declared[name].get_default(call_default_factory=True):
                yield name, value
    elif is_dataclass(record):
        for field in fields(record):
            if _counts(field, value := getattr(record, field.name)):
                yield field.name, value
    else:
        raise TypeError(f"A {type(record).__name__} has no fingerprint.")


def _counts(field: Field[Any], value: object) -> bool:
    is_as_before = _FORMERLY in field.metadata and value == field.metadata[_FORMERLY]
    return not (is_as_before or _LEFT_OUT in field.metadata)

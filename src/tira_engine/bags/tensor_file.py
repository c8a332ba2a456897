"""Reading a `.pt` file of tensors and NumPy arrays, and unpickling nothing else."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note


class _Pickled:
    """Takes the place of NumPy's unpickling, which would let a file set an array's inner flags."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: Any = None

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def array(self) -> Any:
        _, shape, kind, is_fortran, content = self.state
        dtype = np.dtype(kind.arguments[0]).newbyteorder(kind.state[1])
        values = np.frombuffer(bytearray(memoryview(content)), dtype)
        return values.reshape(shape, order="F" if is_fortran else "C")


_REBUILDERS = [
    f"numpy.{core}.multiarray.{name}"
    for core in ("core", "_core")
    for name in ("_reconstruct", "scalar")
]
_STAND_INS: list[Any] = [
    (_Pickled, name) for name in ("numpy.ndarray", "numpy.dtype", *_REBUILDERS)
]


def read_tensors(path: Path) -> tuple[Any, Any, bool]:
    """The features and the coordinates, if any, of a bare tensor or array or of a dict of them.

    The last value says whether the file holds a bare tensor.
    """
    try:
        with torch.serialization.safe_globals(_STAND_INS):
            saved = torch.load(path, "cpu", weights_only=True)
        parts = saved if isinstance(saved, Mapping) else {"features": saved}
        features, xy = parts.get("features", parts.get("feats")), parts.get("coords")
        if features is None:
            text = f"{path.name} has no 'features'. It has: {', '.join(parts)[:200]}."
            raise TiraError(Note("bad_features", text, name=path.name))
        xy = None if xy is None else _array(xy, path)
        return _array(features, path), xy, isinstance(saved, torch.Tensor)
    except (TiraError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Unpickling a damaged file raises errors of every kind.
        text = (
            f"{path.name} is damaged, or holds objects other than tensors and arrays, which are "
            "not loaded because they could run code."
        )
        raise TiraError(Note("unreadable", text, name=path.name)) from error


def _array(part: Any, path: Path) -> Any:
    if isinstance(part, _Pickled):
        return part.array()
    if not isinstance(part, torch.Tensor):
        return np.asarray(part)
    # A tensor can repeat one stored number to any size.
    if part.numel() > path.stat().st_size:
        text = f"{path.name} claims far more numbers than it holds. Extract it again."
        raise TiraError(Note("unreadable", text, name=path.name))
    return (part.detach().float() if part.is_floating_point() else part).numpy()

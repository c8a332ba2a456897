"""Array types, by what they hold, and turning a user's array or tensor into one."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
# The most tiles that a slide, and so any array of tiles, may have.
MAX_TILES = 4_000_000


def as_numpy(values: object) -> NDArray[Any]:
    """An array, a nested list or a torch tensor on any device, as NumPy. It may share memory."""
    # Importing torch takes seconds, and whoever has a tensor has imported it already.
    torch = sys.modules.get("torch")
    if torch and isinstance(values, torch.Tensor):
        # NumPy has no bfloat16 or float8, and float32 holds them exactly.
        is_narrow = values.is_floating_point() and values.element_size() < 4
        return np.asarray((values.float() if is_narrow else values).numpy(force=True))
    return np.asarray(values)

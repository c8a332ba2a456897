"""Filters over small square windows.

They give what SciPy's do. On bytes and flags, combining shifted copies is many times quicker.
"""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray


def over_windows(combine: np.ufunc, image: NDArray[Any], side_px: int) -> NDArray[Any]:
    """Each pixel combined with those in a square of this odd side around it, mirrored at edges."""
    height, width = image.shape
    padded = np.pad(image, side_px // 2, "symmetric")
    down = reduce(combine, (padded[shift : shift + height] for shift in range(side_px)))
    return reduce(combine, (down[:, shift : shift + width] for shift in range(side_px)))


def dilated(image: NDArray[Any], side_px: int) -> NDArray[Any]:
    return over_windows(np.maximum, image, side_px)


def eroded(image: NDArray[Any], side_px: int) -> NDArray[Any]:
    return over_windows(np.minimum, image, side_px)


def opened(flags: NDArray[np.bool_], side_px: int) -> NDArray[np.bool_]:
    """The flagged pixels that lie in flagged squares of this side."""
    return dilated(eroded(flags, side_px), side_px) if flags.any() else flags

"""Choosing the sharpest plane of a z-stack, from a sample of its tissue."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy import ndimage

from tira_engine.core.errors import SlideError
from tira_engine.slides.channels import Encoding
from tira_engine.slides.slide import Box, rescaled
from tira_engine.slides.stored_level import StoredLevel

_SEARCHED_PIXELS, _COMPARED_PIXELS = 32_000_000, 2_000_000
_PATCH_PX = 16
# Glass varies by fewer grey levels than this within a patch.
_MIN_TISSUE_SD = 4.0
# Smoothing by this much keeps a camera's noise from passing for detail.
_NOISE_PX = 1.0


def sharpest_plane(levels: Sequence[StoredLevel], encoding: Encoding) -> int:
    """The plane with the most fine detail. A blank or unreadable one has none."""
    base = levels[0]
    if base.planes == 1:
        return 0
    places = _tissue_segments(base, levels[-1], encoding)
    detail = np.zeros(base.planes)
    for plane in range(base.planes):
        for row, col in places:
            if (green := _green(base, plane, row, col, encoding)).size:
                detail[plane] += np.square(ndimage.gaussian_laplace(green, _NOISE_PX)).sum()
    return int(detail.argmax())


def _tissue_segments(
    base: StoredLevel, top: StoredLevel, encoding: Encoding
) -> list[tuple[int, int]]:
    """Segments of the base level, drawn from where the top level shows some texture."""
    # Either end of a stack may be too far out of focus to show any.
    for plane in np.roll(np.arange(top.planes), -(top.planes // 2)).tolist():
        if patches := _textured_patches(top, plane, encoding):
            break
    places: dict[tuple[int, int], None] = {}
    for number in np.random.default_rng(0).permutation(len(patches)):
        left, above, right, below = rescaled(patches[number].edges, top.size, base.size)
        rows, cols = base.segments_under(Box(int(left + right) // 2, int(above + below) // 2, 1, 1))
        places[rows.start, cols.start] = None
        if len(places) * np.prod(base.segment_shape) >= _COMPARED_PIXELS:
            break
    return list(places)


def _textured_patches(level: StoredLevel, plane: int, encoding: Encoding) -> list[Box]:
    patches = []
    for row, col in level.spread(plane, _SEARCHED_PIXELS).tolist():
        green, box = _green(level, plane, row, col, encoding), level.box_of(row, col)
        if not green.size:
            continue
        # A strip may be a single row of pixels.
        height, width = (min(_PATCH_PX, side) for side in green.shape)
        down, across = green.shape[0] // height, green.shape[1] // width
        parts = green[: down * height, : across * width].reshape(down, height, across, width)
        patches += [
            Box(box.x + x * width, box.y + y * height, width, height)
            for y, x in np.argwhere(parts.std(axis=(1, 3)) > _MIN_TISSUE_SD).tolist()
        ]
    return patches


def _green(level: StoredLevel, plane: int, row: int, col: int, encoding: Encoding) -> np.ndarray:
    """The channel that both stains darken most. It is empty where there are no pixels to read."""
    box = level.box_of(row, col)
    with suppress(SlideError):
        if level.stored(plane)[row, col]:
            rgb = encoding.rgb(level.samples(plane, row, col))
            return rgb[: box.height, : box.width, 1].astype(np.float32)
    return np.empty((0, 0), np.float32)

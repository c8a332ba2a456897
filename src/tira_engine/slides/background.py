"""What lies around the tissue: the glass, and the color that fills what was never scanned."""

import numpy as np
from scipy import ndimage

from tira_engine.arrays import Flags, Floats, Pixels

# How much darker than the glass a grey must be to stand out from it.
MIN_SHADE = 45
_BLACK = 24
# The blue that old mountant may take away, beyond the tint of any glass.
_YELLOWING = np.array([0, 0, 15])
_FILL_TOLERANCE = 8
_MIN_SHARE_OF_BORDER = 0.15


def glass_color(overview: Pixels) -> Floats:
    """The commonest color among flat, light, nearly grey patches; white if there are none."""
    height, width = (side // 4 * 4 for side in overview.shape[:2])
    stride = max(1, height // 1000)
    patches = overview[:height, :width].reshape(height // 4, 4, width // 4, 4, 3)
    patches = patches[::stride, :, ::stride].transpose(0, 2, 4, 1, 3).reshape(-1, 3, 16)
    colors = patches[..., 0]
    flat = np.ptp(patches[:, 1], axis=1) <= 4
    tint = np.minimum(np.ptp(colors, axis=1), np.ptp(colors + _YELLOWING, axis=1))
    glass = colors[flat & (colors.min(axis=1) > 150) & (tint < 30)]
    # Pure white is what scanners put where they did not scan.
    scanned = glass[glass.min(axis=1) < 254]
    if len(scanned) < 0.005 * len(patches) + 1:
        return np.full(3, 255.0)
    return np.asarray(np.median(scanned, axis=0))


def fill_level(overview: Pixels, glass: Floats) -> int | None:
    """The black or dark grey that the image is padded with. Unlike ink, it lines the border."""
    border = np.concatenate([overview[0], overview[-1], overview[:, 0], overview[:, -1]])
    is_dark_grey = (np.ptp(border, axis=1) <= 4) & (border[:, 1] < glass.min() - MIN_SHADE)
    counts = np.bincount(border[is_dark_grey, 1], minlength=1)
    return int(counts.argmax()) if counts.max() >= _MIN_SHARE_OF_BORDER * len(border) else None


def padding_in(overview: Pixels, fill: int | None) -> Flags:
    """Areas of the fill, and of black wherever they lie."""
    flat = _within(overview, 0, _BLACK - 1)
    return _areas(flat if fill is None else flat | _is_fill(overview, fill), 5)


def without_fill(tile: Pixels, fill: int | None) -> Pixels:
    """A tile with its padding as white glass, which would otherwise be taken for ink."""
    if fill is None:
        return tile
    # Wider than any nucleus that could be of one dark color throughout.
    padding = with_rim(_areas(_is_fill(tile, fill), len(tile) // 14 | 1))
    return np.where(padding[..., None], np.uint8(255), tile)


def _is_fill(rgb: Pixels, fill: int) -> Flags:
    return _within(rgb, max(0, fill - _FILL_TOLERANCE), fill + _FILL_TOLERANCE)


def _within(rgb: Pixels, low: int, high: int) -> Flags:
    red, green, blue = ((low <= rgb[..., c]) & (rgb[..., c] <= high) for c in range(3))
    return np.asarray(red & green & blue)


def _areas(pixels: Flags, least_px: int) -> Flags:
    """Those in patches of at least this side."""
    if not pixels.any():
        return pixels
    return ndimage.maximum_filter(ndimage.minimum_filter(pixels, least_px), least_px)


def with_rim(padding: Flags) -> Flags:
    """With the pixels that resampling has blended with it."""
    return ndimage.maximum_filter(padding, 5) if padding.any() else padding

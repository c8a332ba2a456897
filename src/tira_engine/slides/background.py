"""What lies around the tissue: the glass, and the color that fills what was never scanned."""

import math
from dataclasses import dataclass

import numpy as np

from tira_engine.core.arrays import Flags, Floats, Pixels
from tira_engine.slides.filters import dilated, opened
from tira_engine.slides.overview import Overview
from tira_engine.slides.slide import Box

# How much darker than the glass a grey must be to stand out from it.
MIN_SHADE = 45
_BLACK = 24
# The blue that old mountant may take away, beyond the tint of any glass.
_YELLOWING = np.array([0, 0, 15])
_FILL_TOLERANCE = 8
_MIN_SHARE_OF_BORDER = 0.15
_MOST_PATCHES = 30_000


@dataclass(frozen=True, eq=False)
class Background:
    """The (3,) color of the glass, and the grey level of the padding if there is any."""

    glass: Floats
    fill: int | None

    @classmethod
    def of(cls, overview: Overview) -> "Background":
        glass = _glass_color(sampled_patches(overview))
        return cls(glass, _fill_level(overview, glass))


def sampled_patches(overview: Overview) -> Pixels:
    """(P, 3, 16): squares of 4 px a side, spread evenly over the blocks that show anything.

    Plain blocks add about a twentieth, since the glass beside the tissue is what counts.
    """
    area_px = sum(rgb.size // 3 for rgb in overview.blocks.values())
    stride = 1 + math.isqrt(area_px // (16 * _MOST_PATCHES))
    parts = []
    for place, block in overview.blocks.items():
        # All blocks share one lattice of patches, so how the slide is stored plays no part.
        top, left = (-at * overview.block_px % (4 * stride) for at in place)
        rgb = block[top:, left:]
        rows, cols = rgb.shape[0] // 4, rgb.shape[1] // 4
        squares = rgb[: 4 * rows, : 4 * cols].reshape(rows, 4, cols, 4, 3)[::stride, :, ::stride]
        parts.append(squares.transpose(0, 2, 4, 1, 3).reshape(-1, 3, 16))
    plain = overview.colors[overview.is_plain]
    count = min(
        len(plain) * (overview.block_px // (4 * stride)) ** 2, max(64, sum(map(len, parts)) // 20)
    )
    colors = plain[np.linspace(0, len(plain) - 1, count).astype(int)]
    return np.concatenate([*parts, np.repeat(colors[..., None], 16, axis=-1)])


def _glass_color(patches: Pixels) -> Floats:
    """The usual color of flat, light, nearly grey patches; white if there are none."""
    # Pure white is what scanners put where they did not scan.
    patches = patches[patches[..., 0].min(axis=1) < 254]
    colors = patches[..., 0]
    flat = np.ptp(patches[:, 1], axis=1) <= 4
    tint = np.minimum(np.ptp(colors, axis=1), np.ptp(colors + _YELLOWING, axis=1))
    glass = colors[flat & (colors.min(axis=1) > 150) & (tint < 30)]
    if len(glass) < 0.005 * len(patches) + 1:
        return np.full(3, 255.0)
    # A median would jump between the two shades of a scanner's stripes. This takes the darker,
    # against which neither counts as stain.
    return np.asarray(np.percentile(glass, 45, axis=0))


def _fill_level(overview: Overview, glass: Floats) -> int | None:
    """The grey level of the image's dark padding, if any. Unlike ink, padding lines the border."""
    width, height = overview.whole.width, overview.whole.height
    edges = [Box(0, y, width, 1) for y in (0, height - 1)]
    edges += [Box(x, 0, 1, height) for x in (0, width - 1)]
    border = np.concatenate([overview.read(edge).reshape(-1, 3) for edge in edges])
    is_dark_grey = (np.ptp(border, axis=1) <= 4) & (border[:, 1] < glass.min() - MIN_SHADE)
    counts = np.bincount(border[is_dark_grey, 1], minlength=1)
    return int(counts.argmax()) if counts.max() >= _MIN_SHARE_OF_BORDER * len(border) else None


def is_padding_color(rgb: Pixels, fill: int | None) -> Flags:
    """The pixels of the fill's color, and the black ones."""
    black = _within(rgb, 0, _BLACK - 1)
    return black if fill is None else black | _is_fill(rgb, fill)


def without_fill(tile: Pixels, fill: int | None) -> Pixels:
    """A tile with its padding as white glass, which would otherwise be taken for ink."""
    if fill is None:
        return tile
    # Wider than any nucleus that could be of one dark color throughout.
    padding = with_rim(opened(_is_fill(tile, fill), len(tile) // 14 | 1))
    return np.where(padding[..., None], np.uint8(255), tile)


def _is_fill(rgb: Pixels, fill: int) -> Flags:
    return _within(rgb, max(0, fill - _FILL_TOLERANCE), fill + _FILL_TOLERANCE)


def _within(rgb: Pixels, low: int, high: int) -> Flags:
    red, green, blue = ((low <= rgb[..., c]) & (rgb[..., c] <= high) for c in range(3))
    return np.asarray(red & green & blue)


def with_rim(padding: Flags) -> Flags:
    """The padding, and the pixels at its edge that resampling has blended with it."""
    return dilated(padding, 5) if padding.any() else padding

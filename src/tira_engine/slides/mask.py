"""Which tiles hold tissue.

A threshold on color alone loses fat, which is glass crossed by thin membranes. So the mask joins
two cues: pixels that are stained, and a mesh of fine dark lines. Scanner stripes are neither
colored nor fine.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from tira_engine.arrays import Flags, Floats, Pixels
from tira_engine.slides.background import MIN_SHADE, fill_level, glass_color, padding_in, with_rim
from tira_engine.threads import map_ahead

OVERVIEW_MPP = 8.0
_MIN_COVER = 0.4
_MIN_FRAGMENT_MM2 = 0.08
_MIN_CHROMA = 10
_MIN_LINE_DEPTH = 5
_MIN_MESH_DENSITY = 0.1
_MESH_WINDOW_PX = 15
_MIN_STAINED_SHARE = 0.02
_MOST_IN_SPECKS, _MIN_CRUMBS_MM2 = 0.25, 0.25
# How far all the filters together look, and how much of the overview they take at once.
_REACH_PX, _BAND_PIXELS = 24, 2_000_000


@dataclass(frozen=True, eq=False)
class Overview:
    """The lattice's area at about `OVERVIEW_MPP`, with `cell_px` pixels a tile."""

    rgb: Pixels
    cell_px: int
    glass: Floats
    fill: int | None

    @classmethod
    def of(cls, rgb: Pixels, cell_px: int) -> "Overview":
        glass = glass_color(rgb)
        return cls(rgb, cell_px, glass, fill_level(rgb, glass))


def tissue_mask(overview: Overview, tile_mm2: float) -> Flags:
    """(rows, cols): the tiles to keep.

    It is worked through in bands, since the filters take many times the overview's own memory.
    """
    rgb, cell_px = overview.rgb, overview.cell_px
    margin, band = -(-_REACH_PX // cell_px), max(1, _BAND_PIXELS // (rgb.shape[1] * cell_px))

    def measure(row: int) -> Floats:
        top = max(0, row - margin)
        part = replace(overview, rgb=rgb[top * cell_px : (row + band + margin) * cell_px])
        return _shares(part)[:, row - top :][:, :band]

    bands = map_ahead(measure, range(0, len(rgb) // cell_px, band))
    solid, stained = np.concatenate(list(bands), axis=1)
    return _without_specks(solid >= _MIN_COVER, stained, tile_mm2)


def _shares(overview: Overview) -> Floats:
    """(2, rows, cols): how much of each tile is tissue, and how much is stained."""
    rgb, cell_px = overview.rgb, overview.cell_px
    padding = padding_in(rgb, overview.fill)
    near_padding = with_rim(padding)
    colored, dark = _departures(rgb, overview.glass)
    stained = (colored & ~padding) | (dark & ~near_padding)
    mesh = _mesh(rgb[..., 1], ignore=near_padding | ndimage.maximum_filter(stained, 3))
    # Closing joins gland lumens to the tissue around them. The mesh is a blurred density, and so
    # already reaches as far past its edge as the dilation does.
    solid = ndimage.minimum_filter(ndimage.maximum_filter(stained, 7) | mesh, 7)
    return np.stack([_cell_means(solid, cell_px), _cell_means(stained, cell_px)])


def _departures(overview: Pixels, glass: Floats) -> tuple[Flags, Flags]:
    """Pixels whose color sets them apart from the glass, and those whose darkness does."""
    red, green, blue = (
        np.int16(level) - overview[..., channel] for channel, level in enumerate(glass)
    )
    darkest = np.maximum(np.maximum(red, green), blue)
    lightest = np.minimum(np.minimum(red, green), blue)
    return (darkest - lightest >= _MIN_CHROMA) & (darkest > 0), lightest > MIN_SHADE


def _mesh(green: Pixels, ignore: Flags) -> Flags:
    lines = (ndimage.black_tophat(green, (5, 5)) >= _MIN_LINE_DEPTH) & ~ignore
    density = ndimage.uniform_filter(lines.astype(np.float32), _MESH_WINDOW_PX)
    return density >= _MIN_MESH_DENSITY


def _cell_means(pixels: Flags, cell_px: int) -> Floats:
    rows, cols = pixels.shape[0] // cell_px, pixels.shape[1] // cell_px
    return np.asarray(pixels.reshape(rows, cell_px, cols, cell_px).mean(axis=(1, 3)))


def _without_specks(covered: Flags, stained_share: Floats, tile_mm2: float) -> Flags:
    """Drop fragments that are tiny or unstained: one far away would rescale every descriptor."""
    fragments, count = ndimage.label(covered, np.ones((3, 3)))
    tiles = np.bincount(fragments.ravel(), minlength=count + 1)
    stained_tiles = np.bincount(fragments.ravel(), stained_share.ravel(), count + 1)
    keep = stained_tiles >= _MIN_STAINED_SHARE * tiles
    keep[0] = False
    is_speck = keep & (tiles * tile_mm2 < _MIN_FRAGMENT_MM2)
    # In a crumbled biopsy, the specks are the specimen.
    in_specks = tiles[is_speck].sum()
    is_crumbled = in_specks > max(_MOST_IN_SPECKS * tiles[keep].sum(), _MIN_CRUMBS_MM2 / tile_mm2)
    return np.asarray((keep if is_crumbled else keep & ~is_speck)[fragments])

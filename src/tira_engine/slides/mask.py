"""Which tiles hold tissue.

A threshold on color alone loses fat, which is glass crossed by thin membranes. So the mask joins
two cues: pixels that are stained, and a mesh of fine dark lines. Scanner stripes are neither
colored nor fine.
"""

import math

import numpy as np
from scipy import ndimage

from tira_engine.core.arrays import Flags, Floats, Ints, Pixels
from tira_engine.core.threads import map_ahead
from tira_engine.slides.background import MIN_SHADE, Background, is_padding_color, with_rim
from tira_engine.slides.filters import dilated, eroded, opened, over_windows
from tira_engine.slides.overview import Overview
from tira_engine.slides.slide import Box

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
_REACH_PX, _WINDOW_PX = 24, 512


def tissue_mask(overview: Overview, tile_mm2: float, background: Background | None = None) -> Flags:
    """(rows, cols): the tiles to keep.

    It is worked through in windows, which fit the processor's cache, and plain glass is skipped.
    """
    around = background or Background.of(overview)
    cell_px, side = overview.cell_px, max(1, _WINDOW_PX // overview.cell_px)
    margin = -(-_REACH_PX // cell_px)
    solid, black = np.zeros((2, *overview.shape), bool)
    stained = np.zeros(overview.shape, np.float32)

    def measure(corner: Ints) -> None:
        start, end = (
            np.maximum(0, corner - margin),
            np.minimum(overview.shape, corner + side + margin),
        )
        (y, x), (height, width) = (start * cell_px).tolist(), ((end - start) * cell_px).tolist()
        shares = _shares(overview.read(Box(x, y, width, height)), cell_px, around)
        (row, col), (top, left) = corner, corner - start
        cover, share, padding = shares[:, top : top + side, left : left + side]
        solid[row : row + side, col : col + side] = cover >= _MIN_COVER
        black[row : row + side, col : col + side] = padding >= _MIN_COVER
        stained[row : row + side, col : col + side] = share

    for _ in map_ahead(measure, _windows(overview, around, side)):
        pass
    tissue = _without_specks(solid, stained, tile_mm2)
    return tissue | _blots(black, tissue) if around.fill is None and black.any() else tissue


def _blots(black: Flags, tissue: Flags) -> Flags:
    """Black patches that touch tissue but not the border, as opaque ink and zeroed pixels do.

    They are kept so that their tiles are judged, and their loss is counted.
    """
    patches, _ = ndimage.label(black, np.ones((3, 3)))
    on_border = np.concatenate([[0], patches[0], patches[-1], patches[:, 0], patches[:, -1]])
    return np.isin(patches, np.setdiff1d(patches[dilated(tissue, 3)], on_border))


def _windows(overview: Overview, background: Background, side: int) -> Ints:
    """(W, 2) first cells of the windows, of `side` tiles, that hold more than plain glass."""
    colored, dark = _departures(overview.colors, background.glass)
    is_padding = is_padding_color(overview.colors, background.fill)
    wanted = ~overview.is_plain | ((colored | dark) & ~is_padding)
    (rows, cols), step = overview.shape, overview.block_px // overview.cell_px
    cells = wanted[np.ix_(np.arange(rows) // step, np.arange(cols) // step)]
    for axis in (0, 1):
        cells = np.logical_or.reduceat(cells, np.arange(0, cells.shape[axis], side), axis)
    return np.argwhere(cells) * side


def _shares(rgb: Pixels, cell_px: int, background: Background) -> Floats:
    """(3, rows, cols): how much of each tile is tissue, is stained, and looks like padding."""
    padding = opened(is_padding_color(rgb, background.fill), 5)
    near_padding = with_rim(padding)
    colored, dark = _departures(rgb, background.glass)
    stained = (colored & ~padding) | (dark & ~near_padding)
    mesh = _mesh(rgb[..., 1], ignore=near_padding | dilated(stained, 3))
    # Closing joins gland lumens to the tissue around them. The mesh is a blurred density, and so
    # already reaches as far past its edge as the dilation does.
    solid = eroded(dilated(stained, 7) | mesh, 7)
    return np.stack([_cell_means(flags, cell_px) for flags in (solid, stained, padding)])


def _departures(overview: Pixels, glass: Floats) -> tuple[Flags, Flags]:
    """Pixels whose color sets them apart from the glass, and those whose darkness does."""
    red, green, blue = (
        np.int16(level) - overview[..., channel] for channel, level in enumerate(glass)
    )
    darkest = np.maximum(np.maximum(red, green), blue)
    lightest = np.minimum(np.minimum(red, green), blue)
    return (darkest - lightest >= _MIN_CHROMA) & (darkest > 0), lightest > MIN_SHADE


def _mesh(green: Pixels, ignore: Flags) -> Flags:
    lines = (eroded(dilated(green, 5), 5) - green >= _MIN_LINE_DEPTH) & ~ignore
    count = over_windows(np.add, lines.view(np.uint8), _MESH_WINDOW_PX)
    return count >= math.ceil(_MIN_MESH_DENSITY * _MESH_WINDOW_PX**2)


def _cell_means(pixels: Flags, cell_px: int) -> Floats:
    rows, cols = pixels.shape[0] // cell_px, pixels.shape[1] // cell_px
    down = pixels.reshape(rows, cell_px, -1).sum(axis=1, dtype=np.uint16)
    return np.asarray(down.reshape(rows, cols, cell_px).sum(axis=2) / cell_px**2)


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

"""A small picture of a slide, in which empty glass takes no memory and, if it can, no reading."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tira_engine.core.arrays import Flags, Pixels
from tira_engine.core.errors import SlideError
from tira_engine.core.progress import OnProgress, quiet, track
from tira_engine.core.threads import map_ahead
from tira_engine.slides.grid import Grid, read_tile
from tira_engine.slides.slide import Box, Size, Slide, assemble

# The side of a block in the pixels of the level that is read, and at most in the overview's.
_READ_PX, _BLOCK_PX = 2048, 1024
# A block whose channels each vary by no more than this holds nothing but the scanner's noise.
_PLAIN_WITHIN = 8
# An unreadable part counts as tissue, so that its tiles are tried and their loss is reported.
_UNREADABLE_RGB = (190, 120, 180)


@dataclass(frozen=True, eq=False)
class Overview:
    """The area of `shape` (rows, cols) tiles at `cell_px` pixels a tile, as square blocks.

    `blocks` holds, by row and column, the pixels of those that show anything. Each other block
    is its one color in `colors`, which is (block rows, block columns, 3).
    """

    shape: tuple[int, int]
    cell_px: int
    block_px: int
    colors: Pixels
    blocks: Mapping[tuple[int, int], Pixels]

    @property
    def whole(self) -> Box:
        return Box(0, 0, self.shape[1] * self.cell_px, self.shape[0] * self.cell_px)

    @property
    def is_plain(self) -> Flags:
        """(block rows, block columns): which blocks are of one color."""
        flags = np.ones(self.colors.shape[:2], bool)
        for place in self.blocks:
            flags[place] = False
        return flags

    def read(self, box: Box) -> Pixels:
        return assemble(box, (self.block_px, self.block_px), self._block)

    def _block(self, row: int, col: int) -> Pixels:
        if (row, col) in self.blocks:
            return self.blocks[row, col]
        return np.broadcast_to(self.colors[row, col], (self.block_px, self.block_px, 3))


def read_overview(
    slide: Slide,
    grid: Grid,
    cell_px: int,
    on_progress: OnProgress = quiet,
    within: Box | None = None,
) -> Overview:
    """Read a small picture of the tiled area. Blocks outside `within` (level-0 px) stay white."""
    level = slide.level_for(grid.tile_px / cell_px)
    shrink = slide.size.width_px / slide.levels[level].width_px
    step = max(1, min(round(_READ_PX * shrink / grid.tile_px), _BLOCK_PX // cell_px))
    reader = _BlockReader(slide, grid, cell_px, level, step)
    colors = np.full((*(-(-side // step) for side in grid.shape), 3), 255, np.uint8)
    wanted = []
    for place, color in reader.plain_colors(within or grid.box(0, 0, *grid.shape)):
        if color is None:
            wanted.append(place)
        else:
            colors[place] = color
    blocks = {}
    read = map_ahead(reader.pixels, track(wanted, "Finding tissue", on_progress))
    for place, rgb in zip(wanted, read, strict=True):
        if all(np.ptp(rgb[..., channel]) <= _PLAIN_WITHIN for channel in range(3)):
            colors[place] = np.median(rgb[::8, ::8], axis=(0, 1))
        else:
            blocks[place] = rgb
    return Overview(grid.shape, cell_px, step * cell_px, colors, blocks)


@dataclass(frozen=True, eq=False)
class _BlockReader:
    """Reads blocks of `step` tiles a side, which are named by their row and column."""

    slide: Slide
    grid: Grid
    cell_px: int
    level: int
    step: int

    def plain_colors(self, within: Box) -> Iterator[tuple[tuple[int, int], Pixels | None]]:
        """Each block that meets a box, with its color if the file shows that it has only one."""
        side_px = self.step * self.grid.tile_px
        lattice = self.grid.box(0, 0, *self.grid.shape)
        bottom = min(within.y + within.height, lattice.height)
        right = min(within.x + within.width, lattice.width)
        cols = range(max(0, within.x) // side_px, -(-right // side_px))
        for row in range(max(0, within.y) // side_px, -(-bottom // side_px)):
            # One question settles a whole row of empty glass.
            shared = self._plain_color(self._box(row, 0, cols.stop))
            for col in cols:
                color = self._plain_color(self._box(row, col)) if shared is None else shared
                yield (row, col), color

    def pixels(self, place: tuple[int, int]) -> Pixels:
        box, cell_px = self._box(*place), self.cell_px
        down, across = box.height // self.grid.tile_px, box.width // self.grid.tile_px
        with suppress(SlideError):
            return self.slide.read_scaled(box, Size(across * cell_px, down * cell_px))
        rgb = np.full((down * cell_px, across * cell_px, 3), _UNREADABLE_RGB, np.uint8)
        for cell in np.argwhere(np.ones((down, across))):
            top, left = cell * cell_px
            with suppress(SlideError):
                tile = read_tile(
                    self.slide, self.grid, cell + np.multiply(place, self.step), cell_px
                )
                rgb[top : top + cell_px, left : left + cell_px] = tile
        return rgb

    def _box(self, row: int, col: int, blocks_across: int = 1) -> Box:
        (rows, cols), top, left = self.grid.shape, row * self.step, col * self.step
        down, across = min(self.step, rows - top), min(self.step * blocks_across, cols - left)
        return self.grid.box(top, left, down, across)

    def _plain_color(self, box: Box) -> Pixels | None:
        plane, size = self.slide.levels[self.level], self.slide.size
        x, y = box.x * plane.width_px // size.width_px, box.y * plane.height_px // size.height_px
        right = math.ceil((box.x + box.width) * plane.width_px / size.width_px)
        bottom = math.ceil((box.y + box.height) * plane.height_px / size.height_px)
        return self.slide.plain_color(self.level, Box(x, y, right - x, bottom - y))

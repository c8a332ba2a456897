"""The tile lattice: the one place that converts between cells, level-0 pixels and microns."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tira_engine.arrays import Floats, Ints, Pixels
from tira_engine.errors import SlideError
from tira_engine.progress import OnProgress, quiet, track
from tira_engine.slides.slide import Box, Size, Slide
from tira_engine.threads import map_ahead

MAX_CELLS = 4_000_000
_BLOCK_PX = 2048
# An unreadable part counts as tissue, so that its tiles are tried and their loss is reported.
_UNREADABLE_RGB = (190, 120, 180)


@dataclass(frozen=True)
class Grid:
    """Whole tiles laid from the corner of the level-0 plane. A cell is (row, col)."""

    tile_px: int
    mpp: float
    width_px: int
    height_px: int

    @classmethod
    def over(cls, size: Size, mpp: float, tile_um: float) -> "Grid":
        grid = cls(max(1, round(tile_um / mpp)), mpp, size.width_px, size.height_px)
        if grid.shape[0] * grid.shape[1] > MAX_CELLS:
            raise SlideError(
                f"At {mpp:g} um/px the slide would hold over {MAX_CELLS:,} tiles, far more than "
                "fits on glass. Check its resolution (--mpp)."
            )
        return grid

    @property
    def shape(self) -> tuple[int, int]:
        return self.height_px // self.tile_px, self.width_px // self.tile_px

    @property
    def tile_um(self) -> float:
        return self.tile_px * self.mpp

    @property
    def tile_mm2(self) -> float:
        return (self.tile_um / 1000) ** 2

    def corners_px(self, cells: Ints) -> Ints:
        """(N, 2) top-left corners as (x, y)."""
        return cells[:, ::-1].astype(np.int64) * self.tile_px

    def centers_px(self, cells: Ints) -> Floats:
        """(N, 2) centers as (x, y), with 0 at the slide's edge."""
        return self.corners_px(cells) + self.tile_px / 2

    def cells_at(self, xy_px: Floats | Ints) -> Ints:
        """(N, 2) cells that contain the points."""
        return np.floor_divide(xy_px[:, ::-1], self.tile_px).astype(np.int64)

    def box(self, row: int, col: int, rows: int = 1, cols: int = 1) -> Box:
        return Box(*(int(cells) * self.tile_px for cells in (col, row, cols, rows)))

    def raster(self, cells: Ints, values: Floats | Ints, empty: float = np.nan) -> Floats:
        """Per-tile values as a picture with one element a cell."""
        picture = np.full(self.shape, empty, np.float32)
        picture[cells[:, 0], cells[:, 1]] = values
        return picture


def read_tile(
    slide: Slide, grid: Grid, cell: Ints, side_px: int, resize: str = "bicubic", across: int = 1
) -> Pixels:
    """The tile at `cell`, or the square of `across` tiles that starts there, at `side_px` a side.

    Where a reduced level is damaged, the pixels come from a finer one.
    """
    box, size = grid.box(cell[0], cell[1], across, across), Size(side_px, side_px)
    for level in range(slide.level_for(box.width / side_px), 0, -1):
        with suppress(SlideError):
            return slide.read_from(level, box, size, resize)
    return slide.read_from(0, box, size, resize)


def read_overview(
    slide: Slide, grid: Grid, cell_px: int, on_progress: OnProgress = quiet
) -> Pixels:
    """The lattice's area at `cell_px` pixels a tile, read in blocks to keep memory small."""
    rows, cols = grid.shape
    level = slide.levels[slide.level_for(grid.tile_px / cell_px)]
    step = max(1, round(_BLOCK_PX * slide.size.width_px / level.width_px / grid.tile_px))
    overview = np.full((rows * cell_px, cols * cell_px, 3), 255, np.uint8)

    def fill(corner: tuple[int, int]) -> None:
        row, col = corner
        down, across = min(step, rows - row), min(step, cols - col)
        target = overview[row * cell_px :, col * cell_px :][: down * cell_px, : across * cell_px]
        try:
            size = Size(across * cell_px, down * cell_px)
            target[:] = slide.read_scaled(grid.box(row, col, down, across), size)
        except SlideError:
            for cell in np.argwhere(np.ones((down, across))):
                top, left = cell * cell_px
                part = target[top : top + cell_px, left : left + cell_px]
                part[:] = _UNREADABLE_RGB
                with suppress(SlideError):
                    part[:] = read_tile(slide, grid, cell + corner, cell_px)

    blocks = [(row, col) for row in range(0, rows, step) for col in range(0, cols, step)]
    for _ in map_ahead(fill, track(blocks, "Finding tissue", on_progress)):
        pass
    return overview

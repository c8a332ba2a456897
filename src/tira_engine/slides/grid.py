"""The tile lattice: the one place that converts between cells, level-0 pixels and microns."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tira_engine.core.arrays import MAX_TILES, Floats, Ints, Pixels
from tira_engine.core.errors import SlideError
from tira_engine.slides.slide import Box, Size, Slide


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
        if grid.shape[0] * grid.shape[1] > MAX_TILES:
            raise SlideError(
                f"At {mpp:g} um/px the slide would hold over {MAX_TILES:,} tiles, far more than "
                "fits on glass. Check its resolution."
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

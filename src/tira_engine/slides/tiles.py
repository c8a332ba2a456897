"""A slide's pixels as an encoder gets them, a field at a time, with a verdict on each tile."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tira_engine.core.arrays import Ints, Pixels
from tira_engine.core.errors import SlideError
from tira_engine.slides.background import without_fill
from tira_engine.slides.density import Staining
from tira_engine.slides.fields import cells_of, joined, split
from tira_engine.slides.grid import Grid, read_tile
from tira_engine.slides.quality import JUDGED_PX, Flaw, flaw_of
from tira_engine.slides.slide import Slide


@dataclass(frozen=True, eq=False)
class TileReader:
    """Reads tiles at `side_px`, in fields of `across` tiles each way.

    `fill` is the grey level that the slide is padded with, if it is. Tiles are judged against
    its `staining`, once that is known.
    """

    slide: Slide
    grid: Grid
    fill: int | None = None
    side_px: int = JUDGED_PX
    resize: str = "bicubic"
    across: int = 1
    staining: Staining | None = None

    def judged(self, cell: Ints) -> tuple[Pixels | None, Flaw]:
        """One tile and its flaw. A damaged tile has no pixels: blank ones would pass for glass."""
        try:
            return self._verdict(read_tile(self.slide, self.grid, cell, self.side_px, self.resize))
        except SlideError:
            return None, Flaw.DAMAGE

    def judged_field(self, field: Ints) -> tuple[Pixels | None, list[Flaw]]:
        """One field and the flaw of each of its tiles. If all are flawed, it has no pixels.

        A sound tile stands in for each one that is flawed or lies past the slide's edge, so that
        ink or damage cannot reach the features of the tiles beside it.
        """
        tiles = self._tiles(field)
        flaws = [flaw for _, flaw in tiles]
        sound = [rgb if flaw == Flaw.NONE else None for rgb, flaw in tiles]
        stand_in = next((rgb for rgb in sound if rgb is not None), None)
        if stand_in is None:
            return None, flaws
        return joined([stand_in if rgb is None else rgb for rgb in sound]), flaws

    def _tiles(self, field: Ints) -> list[tuple[Pixels | None, Flaw]]:
        cells = cells_of(field, self.across)
        on_slide = np.asarray((cells < self.grid.shape).all(axis=1))
        if self.across > 1 and on_slide.all():
            # One read is quicker. If it fails, single reads show which tiles are damaged.
            with suppress(SlideError):
                side_px = self.across * self.side_px
                rgb = read_tile(self.slide, self.grid, cells[0], side_px, self.resize, self.across)
                return [self._verdict(tile) for tile in split(rgb, self.across)]
        return [
            self.judged(cell) if is_there else (None, Flaw.NONE)
            for cell, is_there in zip(cells, on_slide, strict=True)
        ]

    def _verdict(self, rgb: Pixels) -> tuple[Pixels, Flaw]:
        rgb = without_fill(rgb, self.fill)
        return rgb, flaw_of(rgb, self.staining)

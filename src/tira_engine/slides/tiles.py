"""A slide's tiles as an encoder gets them, each with a verdict on its pixels."""

from dataclasses import dataclass

from tira_engine.arrays import Ints, Pixels
from tira_engine.errors import SlideError
from tira_engine.slides.background import without_fill
from tira_engine.slides.grid import Grid, read_tile
from tira_engine.slides.quality import JUDGED_PX, Flaw, flaw_of
from tira_engine.slides.slide import Slide


@dataclass(frozen=True, eq=False)
class TileReader:
    """`fill` is the grey level that the slide is padded with, if it is."""

    slide: Slide
    grid: Grid
    fill: int | None = None
    side_px: int = JUDGED_PX
    resize: str = "bicubic"

    def read(self, cell: Ints) -> Pixels:
        tile = read_tile(self.slide, self.grid, cell, self.side_px, self.resize)
        return without_fill(tile, self.fill)

    def judged(self, cell: Ints) -> tuple[Pixels | None, Flaw]:
        """A damaged tile has no pixels: blank ones would pass for glass."""
        try:
            rgb = self.read(cell)
        except SlideError:
            return None, Flaw.DAMAGE
        return rgb, flaw_of(rgb)

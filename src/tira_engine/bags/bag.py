"""A bag of tile features, and the record of which tiles they are."""

from dataclasses import dataclass, field

import numpy as np

from tira_engine.core.arrays import Flags, Floats, Ints
from tira_engine.encoders.recipe import Recipe
from tira_engine.encoders.registry import tiles_across
from tira_engine.slides.fields import fields_of
from tira_engine.slides.grid import Grid
from tira_engine.slides.reading import Reading
from tira_engine.slides.region import Region
from tira_engine.slides.resolution import Resolution
from tira_engine.slides.slide import Slide


@dataclass(frozen=True)
class SlideSource:
    """The slide that tiles were cut from. `digest` identifies its content."""

    path: str
    digest: str
    grid: Grid
    mpp_source: str
    bounds_origin_px: tuple[int, int] = (0, 0)
    scenes: int = 1
    reading: Reading = field(default_factory=Reading)

    @classmethod
    def of(cls, slide: Slide, digest: str, grid: Grid, resolution: Resolution) -> "SlideSource":
        path = str(slide.path.absolute())
        origin_px, reading = slide.bounds_origin_px, slide.reading.at(resolution)
        return cls(path, digest, grid, resolution.source, origin_px, slide.scenes, reading)


@dataclass(frozen=True, eq=False)
class Tiling:
    """Which N tiles a bag holds, out of `total` usable ones.

    `xy_px` is (N, 2), top-left corners in level-0 pixels; it is None for a folder of tile images,
    which has `files` instead. `flawed` is (M, 3): x, y and the `Flaw` of each tile left out.
    `xy_um` holds positions that a file gives in microns, until the slide's resolution is known.
    `region` holds the shapes behind `is_region`, on the level-0 plane, where they are known.
    `unread` is (U, 2), the positions of the tissue that a sample has not reached, if known.
    """

    count: int
    total: int
    xy_px: Ints | None = None
    tile_px: int = 0
    slide: SlideSource | None = None
    files: tuple[str, ...] = ()
    flawed: Ints = field(default_factory=lambda: np.empty((0, 3), np.int64))
    is_region: bool = False
    xy_um: Floats | None = None
    region: Region | None = None
    unread: Floats | Ints = field(default_factory=lambda: np.empty((0, 2), np.int64))
    # How tile images were read. A slide has its own record.
    tile_reading: Reading = field(default_factory=Reading)

    @property
    def is_partial(self) -> bool:
        return self.count < self.total

    @property
    def knows_all_tissue(self) -> bool:
        """Whether no tile of tissue is missing from `positions`, `flawed` and `unread`."""
        return not self.is_partial or len(self.unread) > 0

    @property
    def positions(self) -> Floats | Ints | None:
        """(N, 2) corners in pixels, or else in microns."""
        return self.xy_um if self.xy_px is None else self.xy_px

    @property
    def topology_xy(self) -> Floats | Ints | None:
        """Positions for spatial descriptors, which a sample of the tiles must not supply."""
        return None if self.is_partial else self.positions


@dataclass(frozen=True, eq=False)
class Bag:
    """`features` is (N, width). `views` is (V, N, width): augmented copies, for training.

    `refusal` says why the tiles must not be scored, where their pixels showed a reason.
    `layout` names the other tool whose file they were read from.
    """

    name: str
    features: Floats
    recipe: Recipe
    tiling: Tiling
    precision: str = "fp32"
    views: Floats | None = None
    refusal: str | None = None
    layout: str = ""

    def area_mm2(self, tiles: Flags) -> float:
        """The area of the flagged tiles. Of a sample, the area that they stand for."""
        return float(tiles.mean()) * self.tiling.total * self.recipe.tile_mm2

    def field_numbers(self) -> Ints:
        """(N,) numbers that tiles share if they were embedded together, or are of one image.

        Such tiles are drawn together and look alike, so they count as one in any sample.
        """
        tiling, across = self.tiling, tiles_across(self.recipe)
        if tiling.files:
            names = np.array(tiling.files)
            return np.cumsum(names != np.roll(names, 1))
        if across == 1 or tiling.xy_px is None or not tiling.tile_px:
            return np.arange(tiling.count)
        return fields_of(tiling.xy_px[:, ::-1] // tiling.tile_px, across)[1]

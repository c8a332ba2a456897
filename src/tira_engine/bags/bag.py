"""A bag of tile features, and the record of which tiles they are."""

from dataclasses import dataclass, field

import numpy as np

from tira_engine.bags import arrays
from tira_engine.core.arrays import Flags, Floats, Ints
from tira_engine.core.notebook import html_table
from tira_engine.encoders.recipe import UNKNOWN, Recipe
from tira_engine.encoders.registry import tiles_across
from tira_engine.slides.fields import fields_of
from tira_engine.slides.grid import Grid
from tira_engine.slides.reading import Reading
from tira_engine.slides.region import Region
from tira_engine.slides.resolution import Resolution
from tira_engine.slides.slide import Slide
from tira_engine.storage.places import file_name


@dataclass(frozen=True)
class SlideSource:
    """The slide that tiles were cut from.

    Attributes:
        path: Where it was.
        digest: The fingerprint of its files' content.
        grid: The lattice of its tiles, with its size and microns per pixel.
        mpp_source: Where the microns per pixel came from.
        bounds_origin_px: The corner of the scanned area, from which QuPath measures.
        scenes: How many scans the file holds. The largest was used.
        reading: The choices that were made in reading its pixels.
    """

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


@dataclass(frozen=True, eq=False, repr=False)
class Tiling:
    """Which N tiles a bag holds, and where they lie.

    Attributes:
        count: N.
        total: How many usable tiles there are. It is above N if the bag is a sample.
        xy_px: (N, 2), top-left corners as (x, y) in level-0 pixels. None if they are not known.
        tile_px: The side of a tile in those pixels, or 0 if it is not known.
        slide: The slide that the tiles were cut from, if it is known.
        files: For a folder of tile images, the name of each tile's image.
        flawed: (M, 3), the x, y and kind of flaw of each tile that was left out.
        is_region: Whether the tiles are those of a chosen region only.
        xy_um: (N, 2), corners in microns, where a file gives those and the resolution is unknown.
        region: The shapes of that region in level-0 pixels, if they are known.
        unread: (U, 2), the corners of the tiles that a sample has not reached, if they are known.
        tile_reading: How tile images were read. For a slide, `slide.reading` says that.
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
    tile_reading: Reading = field(default_factory=Reading)

    @property
    def is_partial(self) -> bool:
        """Whether the tiles are only a sample of the usable ones."""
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
        """Positions for the spatial descriptors. None for a sample, whose gaps would skew them."""
        return None if self.is_partial else self.positions

    def facts(self) -> dict[str, str]:
        """What a reader wants to know of the tiles, in a few words each."""
        sample = f" of {self.total:,}" if self.is_partial else ""
        facts = {"tiles": f"{self.count:,}{sample}", "positions": "none"}
        if self.xy_px is not None:
            facts["positions"] = "level-0 px"
        elif self.xy_um is not None:
            facts["positions"] = "microns"
        if self.tile_px:
            facts["tile side"] = f"{self.tile_px} px"
        if len(self.flawed):
            facts["left out"] = f"{len(self.flawed):,} flawed tiles"
        if self.slide:
            facts["slide"] = f"{file_name(self.slide.path)} at {self.slide.grid.mpp:.3g} um/px"
        if self.is_region:
            facts["area"] = "a region"
        return facts

    def __repr__(self) -> str:
        return f"<Tiling {'; '.join(f'{key}: {text}' for key, text in self.facts().items())}>"

    def _repr_html_(self) -> str:
        return html_table("Tiling", self.facts().items())


@dataclass(frozen=True, eq=False, repr=False)
class Bag:
    """The features of one slide's N tiles, which is what a model scores.

    Get one from `embed`, `read_bag` or `Bag.from_arrays`.

    Attributes:
        name: The slide's name.
        features: (N, width) float32, one row a tile.
        recipe: How the features were made.
        tiling: Which tiles they are of.
        precision: The number format that the encoder ran in, such as "fp32" or "int8".
        views: (V, N, width), the features of randomly altered copies of the tiles, for training.
        refusal: Why the tiles must not be scored, if their pixels showed a reason.
        layout: The other tool whose file the features were read from, such as "CLAM".
    """

    name: str
    features: Floats
    recipe: Recipe
    tiling: Tiling
    precision: str = "fp32"
    views: Floats | None = None
    refusal: str | None = None
    layout: str = ""

    @classmethod
    def from_arrays(
        cls,
        features: object,
        coords: object = None,
        *,
        encoder: str | Recipe,
        tile_um: float,
        mpp: float | None = None,
        name: str = "bag",
    ) -> "Bag":
        """Make the bag of one slide from features that you already have.

        The arrays are copied. The rows keep your order, and so do those of a result's tile table.
        A TransMIL model, alone, depends on that order: give it the tiles row by row.

        Args:
            features: (N, width), one row a tile: a NumPy array or torch tensor of any float type.
            coords: (N, 2), each tile's top-left corner as (x, y) in level-0 pixels. Without them
                there are no maps and no spatial descriptors.
            encoder: The name of the encoder that made the features, in any tool's spelling. If it
                was run or pooled in another way than TIRA does, give the whole `Recipe`.
            tile_um: The side of a tile, in microns.
            mpp: The slide's microns per pixel at level 0. Without it, the spacing of `coords` is
                taken as a tile's side.
            name: The slide's name in results.

        Raises:
            TiraError: A feature is not finite; a shape is wrong; two tiles have the same
                coordinates; the width is not the encoder's; or the tiles' spacing contradicts
                `tile_um` and `mpp`.
        """
        rows = arrays.checked_features(features, name).copy()
        recipe = arrays.recipe_of_arrays(encoder, tile_um, rows.shape[1], name)
        xy_px, tile_px = None, 0
        if coords is not None:
            xy = arrays.checked_coordinates(coords, len(rows), name)
            xy_px = arrays.distinct_pixels(xy, name)
            tile_px = arrays.tile_side_px(xy_px, recipe.tile_um, mpp, name)
        return cls(name, rows, recipe, Tiling(len(rows), len(rows), xy_px, tile_px), UNKNOWN)

    def __repr__(self) -> str:
        tiles = self.tiling.facts()["tiles"]
        return f"<Bag {self.name!r}: {tiles} tiles x {self.recipe.width:,} features, {self.recipe}>"

    def _repr_html_(self) -> str:
        facts = {
            **self.tiling.facts(),
            "features a tile": f"{self.recipe.width:,}",
            "encoder": self.recipe,
            "precision": self.precision,
            "augmented views": 0 if self.views is None else len(self.views),
            "read from": self.layout and f"a {self.layout} file",
            "cannot be scored": self.refusal,
        }
        return html_table(f"Bag {self.name}", ((key, str(v)) for key, v in facts.items() if v))

    def area_mm2(self, tiles: Flags) -> float:
        """The area of the tiles that these (N,) flags mark. A sample is scaled to the whole."""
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

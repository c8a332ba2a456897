"""The first look at a slide: where its tissue is, and whether it can be scored at all."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tira_engine.core.arrays import Floats, Ints, Pixels
from tira_engine.core.errors import NotAssessableError
from tira_engine.core.progress import OnProgress, quiet
from tira_engine.core.threads import map_ahead
from tira_engine.slides.background import Background, sampled_patches
from tira_engine.slides.density import Density, Staining
from tira_engine.slides.grid import Grid
from tira_engine.slides.mask import OVERVIEW_MPP, tissue_mask
from tira_engine.slides.order import balanced_order
from tira_engine.slides.overview import Overview, read_overview
from tira_engine.slides.quality import Flaw, flaw_of, lighting_problem, stain_problem
from tira_engine.slides.slide import Slide
from tira_engine.slides.tiles import TileReader

_SAMPLED_TILES = 64
_MAX_BLURRED_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Survey:
    """(N, 2) cells that hold tissue, in reading order, and what tiles are judged against.

    `fill` is the grey level of any padding.
    """

    cells: Ints
    fill: int | None
    staining: Staining | None

    def arrays(self) -> dict[str, Any]:
        """The survey as the cache keeps it."""
        arrays = {"cells": self.cells, "fill": self.fill}
        if self.staining is None:
            return arrays
        return arrays | {"glass": self.staining.glass, **vars(self.staining.usual)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "Survey":
        staining = None
        if "glass" in arrays:
            staining = Staining(arrays["glass"], Density(arrays["levels"], arrays["floor"]))
        return cls(arrays["cells"], arrays["fill"].item() if "fill" in arrays else None, staining)


def require_fine_enough(mpp: float, needed_mpp: float, max_upsampling: float) -> None:
    if mpp > max_upsampling * needed_mpp:
        raise NotAssessableError(
            "too_coarse",
            f"The scan is too coarse: {mpp:.3g} um/px, where {needed_mpp:g} is wanted and "
            f"{max_upsampling * needed_mpp:g} is the limit. Scan at 20x or 40x.",
        )


def mask_overview(slide: Slide, grid: Grid, on_progress: OnProgress = quiet) -> Overview:
    cell_px = round(grid.tile_um / OVERVIEW_MPP)
    return read_overview(slide, grid, cell_px, on_progress)


def find_tissue(slide: Slide, grid: Grid, on_progress: OnProgress = quiet) -> Survey:
    """Find the tiles that hold tissue, and refuse a slide that is no usable H&E scan."""
    if not all(grid.shape):
        raise NotAssessableError(
            "no_tissue",
            f"No tissue was found: the image is smaller than one tile of {grid.tile_um:.0f} um.",
        )
    overview = mask_overview(slide, grid, on_progress)
    if problem := lighting_problem(sampled_patches(overview)[..., 0]):
        raise NotAssessableError("not_brightfield", problem)
    background = Background.of(overview)
    cells = np.argwhere(tissue_mask(overview, grid.tile_mm2, background))
    if not len(cells):
        raise NotAssessableError("no_tissue", "No tissue was found.")
    sample = cells[balanced_order(cells, seed=0)[:_SAMPLED_TILES]]
    reader = TileReader(slide, grid, background.fill)
    judged = [(rgb, flaw) for rgb, flaw in map_ahead(reader.judged, sample) if rgb is not None]
    staining = Staining.of([rgb for rgb, flaw in judged if flaw != Flaw.INK], background.glass)
    _require_h_and_e([(rgb, flaw_of(rgb, staining)) for rgb, _ in judged], background.glass)
    return Survey(cells, background.fill, staining)


def _require_h_and_e(readable: list[tuple[Pixels, Flaw]], glass: Floats) -> None:
    without_ink = [(rgb, flaw) for rgb, flaw in readable if flaw != Flaw.INK] or readable
    if not without_ink:
        return
    if problem := stain_problem([rgb for rgb, _ in without_ink], glass):
        raise NotAssessableError("not_h_and_e", problem)
    if np.mean([flaw == Flaw.BLUR for _, flaw in without_ink]) > _MAX_BLURRED_SHARE:
        raise NotAssessableError(
            "blurred",
            "Nearly all of the tissue is blurred. Either the scan is out of focus, or its "
            "pixels are much smaller than stated.",
        )

"""Laying a feature file's tiles on its slide, and making sure that it is that slide."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from tira_engine.bags.arrays import TILE_SIZE_RANGE
from tira_engine.bags.bag import Bag, SlideSource
from tira_engine.bags.foreign import STAMP_1
from tira_engine.bags.options import EmbedOptions
from tira_engine.core.arrays import Floats, Ints
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.encoders.recipe import DEFAULT_TILE_UM
from tira_engine.slides.grid import Grid
from tira_engine.slides.mask import tissue_mask
from tira_engine.slides.opening import open_slide
from tira_engine.slides.reading import SQUARE
from tira_engine.slides.resolution import resolve
from tira_engine.slides.slide import Slide
from tira_engine.slides.survey import mask_overview
from tira_engine.storage.cache import content_digest

_MIN_SHARE_ON_TISSUE = 0.7


def in_pixels(bag: Bag, mpp: float) -> Bag:
    """Positions that a file gives in microns, as level-0 pixels of a slide of this resolution."""
    if bag.tiling.xy_um is None:
        return bag
    xy_px, tile_px = np.rint(bag.tiling.xy_um / mpp).astype(np.int64), bag.recipe.tile_um / mpp
    return replace(bag, tiling=replace(bag.tiling, xy_px=xy_px, tile_px=round(tile_px), xy_um=None))


def place_on_slide(bag: Bag, path: Path, options: EmbedOptions) -> Bag:
    with open_slide(path) as slide:
        digest = content_digest(slide.files(), remember=options.use_cache)
        source = bag.tiling.slide
        if slide.reading.stretch != (source.reading.stretch if source else SQUARE):
            text = (
                f"The pixels of {path.name} are not square, and the features of {bag.name} were "
                "not made from it as resampled by TIRA. Score the slide itself."
            )
            raise TiraError(Note("other_slide", text, name=bag.name))
        if source:
            if source.digest != digest:
                text = f"The features of {bag.name} are of another slide than {path.name}."
                raise TiraError(Note("other_slide", text, name=bag.name))
            moved = replace(source, path=str(slide.path.absolute()))
            return replace(bag, tiling=replace(bag.tiling, slide=moved))
        resolution = resolve(path.name, slide.recorded, options.mpp)
        bag = in_pixels(bag, resolution.mpp)
        if bag.tiling.xy_px is None:
            text = f"{bag.name} has no tile positions, so it cannot be shown on a slide."
            raise TiraError(Note("needs_positions", text, name=bag.name))
        tile_px = _tile_px(bag, resolution.mpp)
        xy_px = _on_tissue(bag, bag.tiling.xy_px, tile_px, slide, resolution.mpp)
        grid = Grid(tile_px, resolution.mpp, slide.size.width_px, slide.size.height_px)
        source = SlideSource.of(slide, digest, grid, resolution)
    return replace(bag, tiling=replace(bag.tiling, xy_px=xy_px, tile_px=tile_px, slide=source))


def _tile_px(bag: Bag, mpp: float) -> int:
    """The file's own tile side, which must be about what its recipe says."""
    expected_px, own_px = bag.recipe.tile_um / mpp, bag.tiling.tile_px
    if own_px and not TILE_SIZE_RANGE[0] <= own_px / expected_px <= TILE_SIZE_RANGE[1]:
        text = (
            f"The tiles of {bag.name} lie {own_px} px apart, which on this slide is "
            f"{own_px * mpp:.0f} um, but their recipe says {bag.recipe.tile_um:g} um. Check the "
            "recipe, the slide and its resolution."
        )
        raise TiraError(
            Note("tile_spacing", text, name=bag.name, step_px=own_px, tile_px=expected_px)
        )
    return own_px or round(expected_px)


def _on_tissue(bag: Bag, xy_px: Ints, tile_px: int, slide: Slide, mpp: float) -> Ints:
    grid = Grid.over(slide.size, mpp, DEFAULT_TILE_UM)
    mask = tissue_mask(mask_overview(slide, grid), grid.tile_mm2)
    # Other tools keep tiles that only touch the tissue.
    mask = ndimage.maximum_filter(mask, 2 * math.ceil(tile_px / grid.tile_px / 2) + 1)

    def share(corners_px: Ints) -> float:
        centers: Floats = corners_px + tile_px / 2
        cells = grid.cells_at(centers)
        cells = cells[((cells >= 0) & (cells < grid.shape)).all(axis=1)]
        return float(mask[tuple(cells.T)].sum() / len(corners_px))

    best = max([xy_px, xy_px[:, ::-1]] if bag.layout == STAMP_1 else [xy_px], key=share)
    if share(best) < _MIN_SHARE_ON_TISSUE:
        text = (
            f"Only {share(best):.0%} of the tiles of {bag.name} lie on the tissue of "
            f"{slide.path.name}. They are of another slide, or are not in its level-0 pixels."
        )
        raise TiraError(Note("other_slide", text, name=bag.name, share=share(best)))
    return best

"""Applying a region and a tile limit to a bag that is already embedded."""

import math
from dataclasses import replace

import numpy as np

from tira_engine.bags.bag import Bag
from tira_engine.bags.foreign import STAMP_1
from tira_engine.bags.options import EmbedOptions
from tira_engine.bags.placement import in_pixels
from tira_engine.core.arrays import Flags, Ints
from tira_engine.core.errors import NotAssessableError, TiraError
from tira_engine.core.notes import Note
from tira_engine.encoders.recipe import UNKNOWN
from tira_engine.encoders.registry import tiles_across
from tira_engine.slides.order import balanced_order
from tira_engine.slides.region import Region


def restrict(bag: Bag, options: EmbedOptions) -> Bag:
    """Keep the tiles that the options ask for. Options that need a new embedding are refused."""
    slide = bag.tiling.slide
    if options.mpp and slide and not math.isclose(options.mpp, slide.grid.mpp, rel_tol=0.01):
        text = (
            f"{bag.name} was embedded at {slide.grid.mpp:g} um/px, so {options.mpp:g} um/px "
            "cannot apply. Embed the slide again."
        )
        raise TiraError(Note("other_recipe", text, name=bag.name, mpp=slide.grid.mpp))
    if options.precision == "exact" and bag.precision not in ("fp32", UNKNOWN):
        text = f"{bag.name} was embedded in {bag.precision}. Embed it again in exact precision."
        raise TiraError(Note("other_recipe", text, name=bag.name, precision=bag.precision))
    if options.mpp and bag.layout != STAMP_1:
        bag = in_pixels(bag, options.mpp)
    if options.region is not None:
        bag = _within(bag, options.region)
    tiling = bag.tiling
    if options.max_tiles is None or options.max_tiles >= tiling.count:
        return bag
    if tiling.xy_px is None or not tiling.tile_px:
        order: Ints = np.random.default_rng(options.seed).permutation(tiling.count)
    else:
        cells = tiling.xy_px[:, ::-1] // tiling.tile_px
        order = balanced_order(cells, options.seed, tiles_across(bag.recipe))
    sample = take(bag, np.sort(order[: options.max_tiles]), tiling.total)
    if tiling.positions is None or not tiling.knows_all_tissue:
        return sample
    unread = np.append(tiling.positions[order[options.max_tiles :]], tiling.unread, axis=0)
    return replace(sample, tiling=replace(sample.tiling, unread=unread))


def on_plane_of(bag: Bag, region: Region) -> Region:
    """The region in the pixels that the bag's tiles are measured in."""
    if slide := bag.tiling.slide:
        return region.on_plane(slide.bounds_origin_px, slide.reading.stretch)
    return region.on_plane((0, 0))


def held_by(region: Region, bag: Bag, what: str) -> tuple[Flags, Flags]:
    """Which of a bag's tiles have their centers in a region, and which of its flawed ones.

    `what` names the region in the error for tiles without positions.
    """
    tiling = bag.tiling
    if tiling.xy_px is None or not tiling.tile_px:
        text = f"{what} cannot be applied to {bag.name}: its tiles have no positions."
        raise TiraError(Note("needs_positions", text, name=bag.name))
    region = on_plane_of(bag, region)
    half_px = tiling.tile_px / 2
    return region.holds(tiling.xy_px + half_px), region.holds(tiling.flawed[:, :2] + half_px)


def _within(bag: Bag, region: Region) -> Bag:
    tiling = bag.tiling
    inside, flawed_inside = held_by(region, bag, "A region")
    rows = np.flatnonzero(inside)
    if not len(rows):
        raise NotAssessableError(
            "empty_region", "The region holds no tissue. Check that it fits this slide."
        )
    flawed = tiling.flawed[flawed_inside]
    part = take(bag, rows, math.ceil(len(rows) * tiling.total / tiling.count))
    region = on_plane_of(bag, region)
    unread = tiling.unread[region.holds(tiling.unread + tiling.tile_px / 2)]
    # A region within a region has no one set of shapes.
    shapes = None if tiling.is_region else region
    kept = replace(part.tiling, flawed=flawed, is_region=True, region=shapes, unread=unread)
    return replace(part, tiling=kept)


def take(bag: Bag, rows: Ints, total: int) -> Bag:
    """The bag of the given rows, standing for `total` tiles."""
    old = bag.tiling
    tiling = replace(
        old,
        count=len(rows),
        total=total,
        xy_px=None if old.xy_px is None else old.xy_px[rows],
        xy_um=None if old.xy_um is None else old.xy_um[rows],
        files=tuple(old.files[row] for row in rows) if old.files else (),
    )
    views = None if bag.views is None else bag.views[:, rows]
    return replace(bag, features=bag.features[rows], tiling=tiling, views=views)

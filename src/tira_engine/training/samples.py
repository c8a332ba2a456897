"""Summing up patients' bags, and windows of unlabelled slides, as samples for stage 1."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from tira_engine.bags.bag import Bag
from tira_engine.core.arrays import Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.models.folder import TissueModel
from tira_engine.topology.descriptors import describe, describe_bag
from tira_engine.training.stage1 import Sample, Subset

_MIN_WINDOW_TILES = 40


def patient_descriptors(bags: Sequence[Bag], tissue: TissueModel, names: Sequence[str]) -> Floats:
    """Each slide's descriptors, averaged by tile count over the slides that have a value."""
    classes = tissue.classifier.probabilities
    slides = [describe_bag(bag, classes(bag.features), tissue.card.tissues) for bag in bags]
    values = np.array([[slide.descriptors[name] for name in names] for slide in slides])
    weights = np.array([bag.tiling.total for bag in bags])[:, None] * ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(values * weights, axis=0) / weights.sum(axis=0))


def sample_of(features: Floats, targets: Floats, subset: Subset = Subset.CANCER) -> Sample:
    mean = features.mean(axis=0, dtype=np.float64)
    mean_square = np.square(features).mean(axis=0, dtype=np.float64)
    return Sample(mean, mean_square, len(features), targets, subset)


def window_samples(
    bag: Bag, tissue: TissueModel, names: Sequence[str], window_mm: float
) -> Iterator[Sample]:
    """Half-overlapping square windows of a slide, each described as a slide of its own."""
    xy = bag.tiling.xy_px
    if xy is None or bag.tiling.is_partial or not bag.tiling.tile_px:
        text = f"{bag.name} cannot be cut into windows. Embed the whole slide."
        raise TiraError(Note("no_windows", text, name=bag.name))
    probabilities = tissue.classifier.probabilities(bag.features)
    side_px = bag.tiling.tile_px * max(2, round(1000 * window_mm / bag.recipe.tile_um))
    starts = (
        range(low, high + 1, side_px // 2) for low, high in zip(xy.min(0), xy.max(0), strict=True)
    )
    for corner in product(*starts):
        inside = ((xy >= corner) & (xy - corner < side_px)).all(axis=1)
        if inside.sum() >= _MIN_WINDOW_TILES:
            values = describe(probabilities[inside], xy[inside], tissue.card.tissues).descriptors
            targets = np.array([values[name] for name in names])
            yield sample_of(bag.features[inside], targets, Subset.UNLABELLED)

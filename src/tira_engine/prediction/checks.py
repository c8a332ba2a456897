"""Reasons to give no score for a bag, and remarks to put beside a score."""

from collections.abc import Iterable, Iterator

import numpy as np

from tira_engine.arrays import Flags, Floats, Ints
from tira_engine.bags.bag import Bag, Tiling
from tira_engine.models.folder import Model
from tira_engine.models.signature import bears
from tira_engine.prediction.result import Score
from tira_engine.prediction.sampling import MIN_POOLED_TILES
from tira_engine.slides.quality import FLAW_LABELS
from tira_engine.tissue import TUM

_JUDGED_TILES, _FEWEST_FOR_SCALE = 2048, 16
# Real slides read 0.85 to 1.05 at their true resolution.
_BELIEVABLE_SHRINK = (0.6, 1.45)
_MIN_INNER_SHARE = 0.2
_SPARSE_TUMOR_SHARE = 0.03
_MUCH_REMOVED_SHARE = 0.25


def unfamiliarity(bag: Bag, model: Model) -> str | None:
    """Why the tiles are not the kind of image that the model knows, or None."""
    if model.card.foreign and not bears(model.card.foreign.signature, bag.features):
        return (
            "The features are unrelated to those that the model was trained on "
            f"({model.card.recipe}), so they are probably another encoder's."
        )
    if bag.refusal or model.tissue is None:
        return bag.refusal
    classifier, slide = model.tissue.classifier, bag.tiling.slide
    rows = _inner_rows(bag.tiling)
    features = bag.features[rows[:: 1 + len(rows) // _JUDGED_TILES]]
    if slide is not None and bag.tiling.count >= _FEWEST_FOR_SCALE:
        shrink = float(np.median(classifier.apparent_shrink(features)))
        if not _BELIEVABLE_SHRINK[0] <= shrink <= _BELIEVABLE_SHRINK[1]:
            return (
                f"The cells look far too {'small' if shrink > 1 else 'large'} for "
                f"{slide.grid.mpp:.3g} um/px, so the resolution is probably wrong. Give the right "
                "one with --mpp."
            )
    if np.median(classifier.strangeness(features)) > model.tissue.card.max_strangeness:
        return "The image is unlike anything that the model was trained on."
    return None


def _inner_rows(tiling: Tiling) -> Ints:
    """The tiles with tissue on all sides, or all tiles if those are few.

    A tile that is partly glass looks unfamiliar, and half of a thin biopsy's tiles are.
    """
    rows = np.arange(tiling.count)
    if tiling.xy_px is None:
        return rows
    places = tiling.xy_px @ np.array([1, 1j])
    steps = tiling.tile_px * np.array([1, -1, 1j, -1j])
    is_inner = np.isin(places[:, None] + steps, places).all(axis=1)
    return rows[is_inner] if is_inner.mean() >= _MIN_INNER_SHARE else rows


def shortage(
    bag: Bag, probabilities: Floats | None, pooled: Flags, model: Model, min_mm2: float | None
) -> str | None:
    """Why there is too little to score, or None. `min_mm2` overrides the model's limit."""
    tiling = bag.tiling
    if min_mm2 is None:
        # Loose tile images are a pick from a slide whose area is unknown.
        min_mm2 = 0 if tiling.files else model.card.min_tumor_mm2
    if probabilities is not None:
        tumor_mm2 = _tumor_share(probabilities) * tiling.total * bag.recipe.tile_mm2
        if tumor_mm2 < min_mm2:
            about = "about " if tiling.is_partial else ""
            return (
                f"Too little tumor: {about}{tumor_mm2:.2f} mm2, and the limit is {min_mm2:g} mm2."
            )
    pooled_name = "/".join(model.card.pooled_tissue) or "tissue"
    if not pooled.any():
        return f"No {pooled_name} tile was found, and the model scores those alone."
    if tiling.is_partial and min_mm2 and pooled.sum() < MIN_POOLED_TILES:
        return f"Too few {pooled_name} tiles among those embedded so far. Embed more of the slide."
    return None


def _tumor_share(probabilities: Floats) -> float:
    return float(np.mean(probabilities.argmax(axis=1) == TUM))


def bag_notes(bag: Bag) -> Iterator[str]:
    tiling = bag.tiling
    if tiling.is_partial:
        yield f"Partial: {tiling.count:,} of {tiling.total:,} tiles, so no spatial descriptors."
    if bag.layout:
        yield f"Features from a {bag.layout} file, taken to be of {bag.recipe}."
    if tiling.xy_um is not None:
        yield "The file has no pixel positions, so no maps. Name its slide with --slides."
    if tiling.slide and tiling.slide.scenes > 1:
        yield f"The file holds {tiling.slide.scenes} scans, and only the largest was used."
    if tiling.is_region:
        yield "Only the chosen region was used."
    looked_at = tiling.count + len(tiling.flawed)
    for flaw, label in FLAW_LABELS.items():
        if count := int(np.sum(tiling.flawed[:, 2] == flaw)):
            yield f"{label}: {count / looked_at:.1%} of tiles left out ({count:,})."
    if len(tiling.flawed) > _MUCH_REMOVED_SHARE * looked_at:
        yield "Much of the tissue was left out, so the result may not stand for the slide."
    if tiling.slide and tiling.slide.grid.mpp > 1.3 * bag.recipe.mpp:
        yield (
            f"The scan ({tiling.slide.grid.mpp:.2f} um/px) is coarser than the model's "
            f"{bag.recipe.mpp:g} um/px."
        )


def score_notes(scores: Iterable[Score], probabilities: Floats | None) -> Iterator[str]:
    for score in scores:
        if 0 < score.folds_above < len(score.folds):
            yield (
                f"The folds disagree on {score.task.upper()}: {score.folds_above} of "
                f"{len(score.folds)} are above the threshold."
            )
    if probabilities is not None and (share := _tumor_share(probabilities)) < _SPARSE_TUMOR_SHARE:
        yield f"Only {share:.1%} of the tiles are classed as tumor. Check that they are."

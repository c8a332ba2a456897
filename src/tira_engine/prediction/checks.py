"""Checks of a bag: reasons to give it no score, and remarks to put beside its score."""

from collections.abc import Iterator

import numpy as np

from tira_engine.bags.bag import Bag, Tiling
from tira_engine.core.arrays import Ints
from tira_engine.core.notes import Note
from tira_engine.models.folder import Model
from tira_engine.models.signature import bears
from tira_engine.slides.quality import FLAW_LABELS

# At most this many tiles are judged, and the scale only if there are at least that many.
_MOST_JUDGED_TILES, _FEWEST_TILES_FOR_SCALE = 2048, 16
_MIN_INNER_SHARE = 0.2
_MUCH_REMOVED_SHARE = 0.25


def unfamiliarity(bag: Bag, model: Model) -> Note | None:
    """Why the tiles are not the kind of image that the model knows, or None."""
    if model.card.foreign and not bears(model.card.foreign.signature, bag.features):
        return Note(
            "other_encoder",
            "The features are unrelated to those that the model was trained on "
            f"({model.card.recipe}), so they are probably another encoder's.",
        )
    if bag.refusal:
        return Note("not_h_and_e", bag.refusal)
    if model.tissue is None:
        return None
    classifier, slide = model.tissue.classifier, bag.tiling.slide
    rows = _inner_rows(bag.tiling)
    features = bag.features[rows[:: 1 + len(rows) // _MOST_JUDGED_TILES]]
    if slide is not None and bag.tiling.count >= _FEWEST_TILES_FOR_SCALE:
        shrink = float(np.median(classifier.apparent_shrink(features)))
        least, most = model.tissue.card.believable_shrink
        if not least <= shrink <= most:
            return Note(
                "wrong_scale",
                f"The cells look far too {'small' if shrink > 1 else 'large'} for "
                f"{slide.grid.mpp:.3g} um/px, so the resolution is probably wrong. Correct the "
                "microns per pixel.",
                shrink=shrink,
            )
    if np.median(classifier.strangeness(features)) > model.tissue.card.max_strangeness:
        return Note("unfamiliar", "The image is unlike anything that the model was trained on.")
    return None


def _inner_rows(tiling: Tiling) -> Ints:
    """The rows of the tiles with tissue on all four sides, or of all tiles if those are few.

    A tile that is partly glass looks unfamiliar, and half of a thin biopsy's tiles are.
    """
    rows = np.arange(tiling.count)
    if tiling.xy_px is None:
        return rows
    # As complex numbers, whole positions can be looked up with `isin`.
    places = tiling.xy_px @ np.array([1, 1j])
    steps = tiling.tile_px * np.array([1, -1, 1j, -1j])
    is_inner = np.isin(places[:, None] + steps, places).all(axis=1)
    return rows[is_inner] if is_inner.mean() >= _MIN_INNER_SHARE else rows


def bag_notes(bag: Bag) -> Iterator[Note]:
    """Remarks on where a bag's tiles came from, and on those that were left out."""
    tiling = bag.tiling
    if tiling.is_partial:
        text = f"Partial: {tiling.count:,} of {tiling.total:,} tiles, so no spatial descriptors."
        yield Note("partial", text, tiles=tiling.count, tiles_total=tiling.total)
    if bag.layout:
        text = f"Features from a {bag.layout} file, taken to be of {bag.recipe}."
        yield Note("foreign_features", text, layout=bag.layout)
    if tiling.xy_um is not None:
        text = "The file has no pixel positions, so no maps."
        yield Note("no_positions", text)
    if tiling.slide and (scenes := tiling.slide.scenes) > 1:
        text = f"The file holds {scenes} scans, and only the largest was used."
        yield Note("several_scans", text, scans=scenes)
    yield from (tiling.slide.reading if tiling.slide else tiling.tile_reading).notes()
    if tiling.is_region:
        yield Note("region", "Only the chosen region was used.")
    yield from _flaw_notes(tiling)
    if tiling.slide and (mpp := tiling.slide.grid.mpp) > 1.3 * bag.recipe.mpp:
        text = f"The scan ({mpp:.2f} um/px) is coarser than the model's {bag.recipe.mpp:g} um/px."
        yield Note("coarse", text, mpp=mpp)


def _flaw_notes(tiling: Tiling) -> Iterator[Note]:
    looked_at = tiling.count + len(tiling.flawed)
    for flaw, label in FLAW_LABELS.items():
        if count := int(np.sum(tiling.flawed[:, 2] == flaw)):
            share = f"{count / looked_at:.1%}" if 1000 * count >= looked_at else "under 0.1%"
            text = f"{label}: {share} of tiles left out ({count:,})."
            yield Note("left_out", text, flaw=flaw.name.lower(), tiles=count)
    if len(tiling.flawed) > _MUCH_REMOVED_SHARE * looked_at:
        text = "Much of the tissue was left out, so the result may not stand for the slide."
        yield Note("much_left_out", text)

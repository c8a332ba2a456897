"""Which tiles of a bag are pooled into its score, or why none are.

The tissue classifier proposes the tumor, and a person's outline overrules it. If neither finds
tumor, the slide gets no score.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tira_engine.bags.bag import Bag
from tira_engine.bags.subset import held_by
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.notes import Note
from tira_engine.models.card import ModelCard
from tira_engine.models.folder import Model
from tira_engine.prediction.ensemble import pooled_tiles
from tira_engine.prediction.sampling import MIN_POOLED_FIELDS
from tira_engine.prediction.tumor import Tumor, classed_as, find_tumor
from tira_engine.slides.region import Region

_SPARSE_TUMOR_SHARE = 0.03
# Adenoma that is left out gets a note if it is this large, as a share of the carcinoma.
_NOTED_ADENOMA_SHARE = 0.1
_UNCHECKED = Note(
    "tumor_unchecked", "The model has no tissue classifier, so nothing checked that this is tumor."
)
_ALL_POOLED = Note(
    "all_tissue_pooled",
    "The check for tumor is off and no tile was classed as tumor, so all tissue was pooled.",
)
_EMPTY_OUTLINE = Note(
    "empty_outline",
    "The tumor outline holds no tile of tissue. Check that it was drawn on this slide, and that "
    "it covers the middle of at least one tile.",
)
_TOO_FEW = Note(
    "too_few_tiles", "Too few tumor tiles are among those embedded so far. Embed more of the slide."
)


@dataclass(frozen=True, eq=False)
class Pooling:
    """(N,) flags of the tiles to pool, and of the tumor if known. A `refusal` means no score."""

    pooled: Flags
    tumor: Flags | None = None
    tumor_mm2: float = math.nan
    refusal: Note | None = None
    notes: tuple[Note, ...] = ()


def choose_tiles(
    bag: Bag,
    probabilities: Floats | None,
    model: Model,
    min_mm2: float | None,
    outline: Region | None,
) -> Pooling:
    """Choose the tiles to pool, from their (N, classes) tissue probabilities or from an outline.

    `min_mm2` overrides the model's least area of tumor, and 0 turns the check for tumor off.
    """
    card = model.card
    if outline is not None:
        return _outlined(bag, outline)
    if probabilities is None or model.tissue is None:
        return Pooling(np.ones(bag.tiling.count, bool), notes=(_UNCHECKED,))
    is_checked = (card.min_tumor_mm2 if min_mm2 is None else min_mm2) > 0
    # Tile images were picked from a slide, so their area says nothing of the tumor's.
    own_mm2 = 0 if bag.tiling.files else card.min_tumor_mm2
    min_mm2 = own_mm2 if min_mm2 is None else min_mm2
    found = find_tumor(bag, probabilities, model.tissue, min_mm2)
    pooled = pooled_tiles(probabilities, card.pooled_tissue, card.tissues)
    is_tumor, is_mucin = (classed_as(code, probabilities, card.tissues) for code in ("TUM", "MUC"))
    if found is None and is_checked:
        nothing = np.zeros_like(pooled)
        return Pooling(nothing, nothing, 0.0, _no_tumor(bag, is_tumor, min_mm2))
    tumor = is_tumor if found is None else found.tiles
    # With the check off, even a few stray tiles are pooled. A call still needs what the model's
    # own limit would accept as tumor.
    believed = found if is_checked else find_tumor(bag, probabilities, model.tissue, own_mm2)
    notes = tuple(_tumor_notes(bag, believed, card))
    if found and "TUM" in card.pooled_tissue and model.tissue.card.focus_confidence:
        # Tumor and mucin tiles that lie apart from the tumor would only dilute its score.
        pooled &= tumor | ~(is_tumor | is_mucin)
    if found and not pooled.any():
        text = f"No {'/'.join(card.pooled_tissue)} tile was found, and the model pools those alone."
        return Pooling(pooled, tumor, bag.area_mm2(tumor), Note("nothing_to_pool", text))
    if not pooled.any():
        return Pooling(~pooled, tumor, bag.area_mm2(tumor), notes=(_ALL_POOLED,))
    refusal = _TOO_FEW if min_mm2 and _is_too_few(bag, pooled) else None
    return Pooling(pooled, tumor, bag.area_mm2(tumor), refusal, notes)


def _outlined(bag: Bag, outline: Region) -> Pooling:
    inside, _ = held_by(outline, bag, "An outline")
    area_mm2 = bag.area_mm2(inside)
    if _is_too_few(bag, inside) or not inside.any():
        return Pooling(
            inside, inside, area_mm2, _TOO_FEW if bag.tiling.is_partial else _EMPTY_OUTLINE
        )
    text = f"The tumor was outlined by a person ({area_mm2:.2f} mm2), and only that was pooled."
    return Pooling(inside, inside, area_mm2, notes=(Note("outlined", text, tumor_mm2=area_mm2),))


def _is_too_few(bag: Bag, pooled: Flags) -> bool:
    """Whether a sample has too few pooled fields to stand for the slide."""
    fields = np.unique(bag.field_numbers()[pooled])
    return bag.tiling.is_partial and len(fields) < MIN_POOLED_FIELDS


def _no_tumor(bag: Bag, is_tumor: Flags, min_mm2: float) -> Note:
    tiling = bag.tiling
    where = f" in the {tiling.count:,} tiles read" if tiling.is_partial else ""
    size = f" of {min_mm2:g} mm2 or more" if min_mm2 else ""
    remedy = "" if tiling.xy_px is None else " If there is tumor, an outline will get it scored."
    return Note(
        "no_tumor",
        f"No tumor{size} was found{where}. That is not a diagnosis: a small or unusual tumor can "
        f"be missed.{remedy}",
        min_tumor_mm2=min_mm2,
        classed_as_tumor_mm2=bag.area_mm2(is_tumor),
        is_tile_folder=bool(tiling.files),
    )


def _tumor_notes(bag: Bag, found: Tumor | None, card: ModelCard) -> Iterator[Note]:
    if found is None:
        yield Note(
            "check_off", "No tumor was found. The check is off, so there is a score, but no call."
        )
        return
    if found.is_adenoma:
        remedy = (
            "" if bag.tiling.xy_px is None else " If part of it is invasive, outline that part."
        )
        yield Note("adenoma_only", f"The tumor looks like an adenoma, so there is no call.{remedy}")
    if (
        "TUM" in card.pooled_tissue
        and found.adenoma_beside.sum() > _NOTED_ADENOMA_SHARE * found.tiles.sum()
    ):
        area_mm2 = bag.area_mm2(found.adenoma_beside)
        text = f"What looks like adenoma beside the carcinoma ({area_mm2:.1f} mm2) was not pooled."
        yield Note("adenoma_left_out", text, adenoma_mm2=area_mm2)
    if (share := float(found.tiles.mean())) < _SPARSE_TUMOR_SHARE:
        text = f"Only {share:.1%} of the tiles were taken as tumor. Check that they are."
        yield Note("sparse_tumor", text, share=share)

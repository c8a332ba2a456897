"""Separate pieces of tissue on one slide: their own scores, and the refusal of microarrays."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tira_engine.bags.bag import Bag
from tira_engine.core.arrays import Flags
from tira_engine.core.notes import Note
from tira_engine.models.folder import Model
from tira_engine.prediction.ensemble import run_ensemble
from tira_engine.prediction.result import Piece
from tira_engine.prediction.score import Score
from tira_engine.topology.layout import Layout
from tira_engine.topology.microarray import is_microarray

# A smaller piece has too few tiles for a score of its own.
_LEAST_SCORED_MM2 = 0.1
_MOST_SCORED = 24
_LEAST_DISAGREEMENT = 0.05
# One patient has up to three cores in a microarray.
_MOST_CORES_OUTLINED = 3
_MICROARRAY = Note(
    "tissue_microarray",
    "The tissue is a set of round cores, like a tissue microarray, and one score would mix their "
    "patients. Outline one patient's core, or up to three, to score those.",
)


def microarray_refusal(bag: Bag, layout: Layout | None, outlined: Flags | None) -> Note | None:
    """The refusal of a tissue microarray, unless a person has picked a patient's cores from it."""
    if layout is None or not is_microarray(layout, bag.features):
        return None
    chosen = outlined if outlined is not None else np.ones(layout.count, bool)
    is_chosen = outlined is not None or bag.tiling.is_region
    is_few = len(np.unique(layout.pieces[chosen])) <= _MOST_CORES_OUTLINED
    return None if is_chosen and is_few else _MICROARRAY


def pooled_pieces(bag: Bag, layout: Layout | None, pooled: Flags, model: Model) -> list[Piece]:
    """The pieces that hold pooled tiles, the one with most first. If several, each is scored."""
    if layout is None:
        return []
    tiling = bag.tiling
    found: list[Piece] = []
    numbers, tiles = np.unique(layout.pieces[pooled], return_counts=True)
    for number in numbers[np.argsort(-tiles, kind="stable")]:
        inside = layout.pieces == number
        pooled_mm2 = bag.area_mm2(inside & pooled)
        scores: dict[str, float] = {}
        is_scored = len(numbers) > 1 and len(found) < _MOST_SCORED and not tiling.is_partial
        if is_scored and pooled_mm2 >= _LEAST_SCORED_MM2:
            folds = run_ensemble(model, bag.features[inside & pooled], with_evidence=False).folds
            column_of = model.card.outputs.index
            scores = {task: float(folds[:, column_of(task)].mean()) for task in model.card.tasks}
        center_px = None
        if tiling.xy_px is not None:
            x, y = tiling.xy_px[inside].mean(axis=0) + tiling.tile_px / 2
            center_px = round(x), round(y)
        found.append(Piece(center_px, bag.area_mm2(inside), pooled_mm2, scores))
    return found


def piece_notes(pieces: Sequence[Piece], scores: Mapping[str, Score]) -> Iterator[Note]:
    """Notes that several pieces were pooled, and that they would get different calls alone."""
    if len(pieces) < 2:
        return
    text = f"{len(pieces)} separate pieces of tissue were pooled, as one patient's."
    yield Note("pieces_pooled", text, pieces=len(pieces))
    for task, score in scores.items():
        alone = sorted((p.scores[task], number) for number, p in enumerate(pieces, 1) if p.scores)
        if not alone:
            return
        (low, lowest), (high, highest) = alone[0], alone[-1]
        if low < score.cut <= high and high - low >= _LEAST_DISAGREEMENT:
            text = (
                f"The pieces disagree on {score.label}: alone, {_named(pieces, highest)} scores "
                f"{high:.2f} and {_named(pieces, lowest)} scores {low:.2f}. If one is control "
                "tissue or another tumor, exclude it."
            )
            yield Note("pieces_disagree", text, task=task, highest=highest, lowest=lowest)


def _named(pieces: Sequence[Piece], number: int) -> str:
    center_px = pieces[number - 1].center_px
    return f"piece {number}" + (" (x {}, y {} px)".format(*center_px) if center_px else "")

"""Decides whether a score gets a call: a statement that it is above or below its threshold.

There is none for an organ that the model was not trained on, or if no carcinoma was found. The
organ changes no score, so it can be applied to a finished result, without the model.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from tira_engine.core.notes import Note
from tira_engine.core.organs import is_zero_shot, known_organ
from tira_engine.prediction.result import Prediction
from tira_engine.prediction.score import Score

# The codes of the notes that `for_organ` writes. It replaces them when the organ changes.
CALL_CODES = ("organ_assumed", "organ_unchecked", "zero_shot", "folds_disagree")
# A result with one of these notes gets no call, for the reason given.
_NO_CALL = {
    "all_tissue_pooled": "no tumor found",
    "check_off": "no tumor found",
    "adenoma_only": "adenoma",
}


def for_organ(result: Prediction, organ: str | None) -> Prediction:
    """The result with its calls for a slide of this organ. None assumes the model's own."""
    own, named = result.model.organs, organ and known_organ(organ)
    assumed = "" if named else " or ".join(own)
    kept = [note for note in result.notes if note.code not in CALL_CODES]
    reasons = [_NO_CALL[note.code] for note in kept if note.code in _NO_CALL]
    if is_zero_shot(own, named):
        reasons.insert(0, "zero-shot")
    scores = {
        task: replace(score, no_call=next(iter(reasons), ""), assumed_organ=assumed)
        for task, score in result.scores.items()
    }
    result = replace(result, scores=scores, organ=named or assumed, organ_assumed=bool(assumed))
    return replace(result, notes=(*kept, *_organ_notes(result), *fold_notes(scores.values())))


def _organ_notes(result: Prediction) -> Iterator[Note]:
    if not result.scores or not result.organ:
        return
    organ, own = result.organ, " and ".join(result.model.organs)
    if result.organ_assumed:
        text = f"The organ was not named, so it was assumed to be {organ}."
        yield Note("organ_assumed", text, organ=organ)
    elif not own:
        text = "The model does not record its organs. Check that it was trained on this one."
        yield Note("organ_unchecked", text, organ=organ)
    elif is_zero_shot(result.model.organs, organ):
        text = (
            f"The score is zero-shot: the model learnt from {own} tumors, and its threshold does "
            "not hold for this organ. So there is no call."
        )
        yield Note("zero_shot", text, organ=organ)


def fold_notes(scores: Iterable[Score]) -> Iterator[Note]:
    """A note for each score whose folds lie on both sides of the threshold."""
    for score in scores:
        above, folds = score.folds_above, len(score.folds)
        if 0 < above < folds and not score.no_call:
            text = (
                f"The folds disagree on {score.label}: {above} of {folds} are above the threshold."
            )
            yield Note("folds_disagree", text, task=score.task, above=above, folds=folds)

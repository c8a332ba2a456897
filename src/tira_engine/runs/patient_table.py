"""`patients.csv`: one row for each patient whom the user has tied slides to."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tira_engine.bags.bag import Tiling
from tira_engine.cohorts.labels import is_normal_tissue
from tira_engine.core.notes import Note
from tira_engine.export.score_table import Row, score_row, tasks_of
from tira_engine.prediction.result import Prediction, Status
from tira_engine.prediction.score import Score
from tira_engine.runs.contents import Stored
from tira_engine.storage.places import file_name, without_folders

PATIENTS_FILE = "patients.csv"
_NORMAL = Note("normal_tissue", "By its barcode, it is of normal tissue.")
_MIXED = Note("mixed_models", "The slides were scored by different models. Score them with one.")


def patient_rows(entries: Iterable[Stored]) -> list[Row]:
    """A row for each patient of these results, with columns for the tasks of all their models."""
    by_patient = defaultdict(list)
    for entry in entries:
        if entry.origin.patient:
            by_patient[entry.origin.patient.casefold()].append(entry)
    tasks = tasks_of(entry.result for own in by_patient.values() for entry in own)
    return [_row(own, tasks) for own in by_patient.values()]


def _row(entries: Sequence[Stored], tasks: Sequence[str]) -> Row:
    """One patient's row. `slide` names all their slides, and `slides` counts the scored ones."""
    patient = entries[0].origin.patient
    slides = [_unless_normal(entry.result) for entry in entries]
    scored = [slide for slide in slides if slide.scores]
    if len({(slide.model.id, slide.model.name) for slide in scored}) > 1:
        result, scored = replace(_together(slides), status=Status.FAILED, notes=(_MIXED,)), []
    else:
        result = replace(_together(scored or slides), notes=_notes(slides))
    scores = {task: _mean_score(scored, task) for task in (scored[0].scores if scored else ())}
    row: Row = {"patient": patient, "slides": len(scored)}
    row |= score_row(replace(result, scores=scores), tasks) | {"patient": patient}
    row["slide"] = "; ".join(slide.name for slide in slides)
    row["source"] = "; ".join(file_name(slide.source) for slide in slides)
    if any(entry.origin.is_training_patient for entry in entries):
        row["trained_on"] = 1
    return row


def _unless_normal(slide: Prediction) -> Prediction:
    if not is_normal_tissue(slide.name):
        return slide
    return replace(slide, status=Status.NOT_ASSESSABLE, scores={}, notes=(_NORMAL,))


def _together(slides: Sequence[Prediction]) -> Prediction:
    """The slides as one result, with their tiles and areas summed. Scores and notes are not."""
    if len(slides) == 1:
        return slides[0]
    areas_mm2 = [slide.tumor_mm2 for slide in slides if not math.isnan(slide.tumor_mm2)]
    return replace(
        slides[0],
        tiling=Tiling(
            count=sum(slide.tiling.count for slide in slides),
            total=sum(slide.tiling.total for slide in slides),
        ),
        pieces=tuple(piece for slide in slides for piece in slide.pieces),
        precision="+".join(sorted({slide.precision for slide in slides} - {""})),
        trained_on=any(slide.trained_on for slide in slides),
        tumor_mm2=sum(areas_mm2) if areas_mm2 else math.nan,
        is_outlined=any(slide.is_outlined for slide in slides),
        organ="; ".join(sorted({slide.organ for slide in slides} - {""})),
        organ_assumed=any(slide.organ_assumed for slide in slides),
    )


def _notes(slides: Sequence[Prediction]) -> tuple[Note, ...]:
    """Each slide's notes, led by its name. A slide without a score gives only the reason."""
    notes = []
    for slide in slides:
        lead = f"{slide.name}:" if slide.scores else f"{slide.name} has no score:"
        for note in slide.notes if slide.scores else slide.notes[:1]:
            # That note is about the slide's folds and threshold, and not the patient's.
            if note.code != "folds_disagree":
                text = f"{lead} {without_folders(note, slide.source)}"
                notes.append(Note(note.code, text, **note.values))
    return tuple(notes)


def _mean_score(slides: Sequence[Prediction], task: str) -> Score:
    """The slides' mean, weighted by their tiles as in `evaluate`, with the patients' threshold."""
    scores = [slide.scores[task] for slide in slides]
    weights = [slide.tiling.total for slide in slides]
    ends = [score.interval or (score.probability,) * 2 for score in scores]
    low, high = np.average(ends, axis=0, weights=weights).tolist()
    return replace(
        scores[0].as_patients(),
        folds=tuple(np.average([s.folds for s in scores], axis=0, weights=weights).tolist()),
        interval=(low, high) if any(score.interval for score in scores) else None,
        no_call=next((score.no_call for score in scores if score.no_call), ""),
        assumed_organ=max(score.assumed_organ for score in scores),
    )

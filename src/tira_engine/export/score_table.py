"""Results as rows of `scores.csv`. Its columns follow the tasks of the results' models."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from tira_engine.prediction.result import ModelInfo, Prediction, Status
from tira_engine.prediction.score import Score
from tira_engine.storage.places import file_name, without_folders
from tira_engine.tables.table import write_table

SCORES_FILE = "scores.csv"
Row = dict[str, object]


def tasks_of(predictions: Iterable[Prediction]) -> tuple[str, ...]:
    """The tasks that a table of these results has columns for: those of any of their models."""
    return tuple(dict.fromkeys(task for result in predictions for task in result.model.outputs))


def tasks_in(header: Sequence[str]) -> tuple[str, ...]:
    """The tasks that a table of ours with this header has columns for."""
    return tuple(column for column in header if f"{column}_sd" in header)


def score_columns(tasks: Sequence[str]) -> list[str]:
    """The header of a table of these tasks."""
    return list(score_row(Prediction("", Status.OK, ModelInfo("", "", ())), tasks))


def score_row(prediction: Prediction, tasks: Sequence[str] | None = None) -> Row:
    """A result's row, with columns for `tasks`: by default those of its own model."""
    tasks = prediction.model.outputs if tasks is None else tasks
    cells = {task: _task_cells(prediction.scores.get(task)) for task in tasks}

    def for_each_task(*suffixes: str) -> Row:
        return {task + suffix: cells[task][suffix] for task in tasks for suffix in suffixes}

    tiling = prediction.tiling
    is_unchecked = any(note.code == "training_patients_unknown" for note in prediction.notes)
    return {
        "slide": prediction.name,
        "status": str(prediction.status),
        **for_each_task(""),
        **for_each_task("_sd"),
        "tiles": tiling.count,
        "tiles_total": tiling.total,
        "notes": " ".join(without_folders(note, prediction.source) for note in prediction.notes),
        "partial": int(prediction.is_partial),
        **for_each_task("_low", "_high", "_threshold", "_call"),
        "mpp": tiling.slide.grid.mpp if tiling.slide else math.nan,
        "mpp_source": tiling.slide.mpp_source if tiling.slide else "",
        "precision": prediction.precision,
        "model": prediction.model.name,
        "model_id": prediction.model.id,
        "trained_on": math.nan if is_unchecked else int(prediction.trained_on),
        "source": file_name(prediction.source),
        "reason": prediction.reason,
        "tumor_mm2": prediction.tumor_mm2,
        "outlined": int(prediction.is_outlined),
        "organ": prediction.organ,
        "organ_assumed": int(prediction.organ_assumed),
        "pieces": len(prediction.pieces) or math.nan,
        **for_each_task("_patient_threshold"),
        "patient": "",
    }


def _task_cells(score: Score | None) -> Row:
    """One task's cells, by what follows the task's name in their columns."""
    low, high = score.interval if score and score.interval else (math.nan, math.nan)
    return {
        "": score.probability if score else math.nan,
        "_sd": score.sd if score else math.nan,
        "_low": low,
        "_high": high,
        "_threshold": score.cut if score else math.nan,
        "_call": score.verdict if score and not score.no_call else "",
        "_patient_threshold": score.as_patients().cut if score else math.nan,
    }


def write_rows(rows: Iterable[Row], path: Path) -> None:
    write_table(pd.DataFrame(list(rows)), path)

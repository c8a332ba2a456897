"""Results as rows of `scores.csv`, `descriptors.csv` and `tiles.csv`; and tile tables read back."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.tasks import TASKS
from tira_engine.core.tissue import CODES
from tira_engine.prediction.result import Prediction, Score
from tira_engine.storage.own_files import csv_rows
from tira_engine.storage.places import file_name, without_folders
from tira_engine.tables.table import Table, read_table, write_table
from tira_engine.topology.descriptors import describe_part, interface_measures_of_part
from tira_engine.topology.names import MEASURES

SCORES_FILE, DESCRIPTORS_FILE, TILES_FILE = "scores.csv", "descriptors.csv", "tiles.csv"
PROBABILITY_COLUMNS = tuple(f"p_{code}" for code in CODES)
Row = dict[str, object]


def score_row(prediction: Prediction) -> Row:
    scores = [prediction.scores.get(task) for task in TASKS]
    row: Row = {"slide": prediction.name, "status": str(prediction.status)}
    row |= {task: s.probability if s else math.nan for task, s in zip(TASKS, scores, strict=True)}
    row |= {f"{task}_sd": s.sd if s else math.nan for task, s in zip(TASKS, scores, strict=True)}
    tiling = prediction.tiling
    row |= {"tiles": tiling.count, "tiles_total": tiling.total}
    row["notes"] = " ".join(without_folders(note, prediction.source) for note in prediction.notes)
    row["partial"] = int(prediction.is_partial)
    for task, score in zip(TASKS, scores, strict=True):
        low, high = score.interval if score and score.interval else (math.nan, math.nan)
        row |= {f"{task}_low": low, f"{task}_high": high}
        row[f"{task}_threshold"] = score.cut if score else math.nan
        row[f"{task}_call"] = score.verdict if score and not score.no_call else ""
    is_unchecked = any(note.code == "training_patients_unknown" for note in prediction.notes)
    return row | {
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
        **{
            f"{task}_patient_threshold": _patient_cut(prediction.scores.get(task)) for task in TASKS
        },
        "patient": "",
    }


def _patient_cut(score: Score | None) -> float:
    """The threshold for a patient's mean score, which that for slides need not be."""
    return score.as_patients().cut if score else math.nan


def descriptor_row(prediction: Prediction) -> Row:
    tiles = prediction.tiling.total
    return _descriptor_row(prediction.name, prediction.descriptors, prediction.is_partial, tiles)


def _descriptor_row(name: str, values: Mapping[str, float], is_partial: bool, tiles: float) -> Row:
    measures = {measure: values.get(measure, math.nan) for measure in MEASURES}
    return {"slide": name, **measures, "partial": int(is_partial), "tiles_total": tiles}


def is_descriptor_table(path: Path) -> bool:
    """Whether a file has just the columns that `tira describe` writes."""
    return csv_rows(path)[:1] == [list(_descriptor_row("", {}, False, 0))]


def write_rows(rows: Iterable[Row], path: Path) -> None:
    write_table(pd.DataFrame(list(rows)), path)


def tile_frame(prediction: Prediction) -> pd.DataFrame:
    tiling, maps = prediction.tiling, prediction.maps
    frame = pd.DataFrame(index=range(tiling.count))
    # Where the file's pixels are not square, the tiles were cut from a resampled plane.
    stretch = np.array(tiling.slide.reading.stretch if tiling.slide else (1, 1))
    frame[["x", "y"]] = np.nan if tiling.xy_px is None else tiling.xy_px * stretch
    frame["size"] = tiling.tile_px * stretch[0] or np.nan
    known = maps.probabilities
    frame["tissue"] = "" if known is None else np.array(CODES)[known.argmax(axis=1)]
    frame[list(PROBABILITY_COLUMNS)] = np.nan if known is None else known
    frame["attention"] = np.nan if maps.attention is None else maps.attention
    for name, flags in (("interface", maps.interface), ("pooled", maps.pooled)):
        frame[name] = np.nan if flags is None else flags.astype(int)
    for column, task in enumerate(TASKS):
        frame[f"{task}_evidence"] = np.nan
        if maps.evidence is not None and task in prediction.scores:
            frame[f"{task}_evidence"] = maps.evidence[:, column]
    frame["partial"] = int(prediction.is_partial)
    if maps.described is not None:
        frame["described"] = maps.described.astype(int)
    if stretch[0] != stretch[1]:
        frame["height"] = tiling.tile_px * stretch[1]
    if tiling.files:
        frame["file"] = tiling.files
    return frame


def describe_table(path: Path | str, name: str | None = None) -> Row:
    """A row of `descriptors.csv` from a tile table: `x`, `y` and the nine `p_` columns."""
    path = Path(path)
    table = read_table(path, ("x", "y", *PROBABILITY_COLUMNS))
    probabilities = _probabilities(table)
    partial = _optional(table, "partial")
    is_partial = partial is not None and bool(partial.any())
    xy = None if is_partial else _positions(table)
    attention = _optional(table, "attention")
    if attention is not None and (attention.min() < 0 or not attention.any()):
        raise TiraError(f"{table.name}: attention must be weights of 0 or more, not logarithms.")
    described = _flags(table, "described")
    if described is None:
        described = np.ones(len(probabilities), bool)
    elif not described.any():
        raise TiraError(f"{table.name}: the column 'described' marks no tile.")
    topology = describe_part(probabilities, xy, described)
    interface = interface_measures_of_part(topology, attention, _flags(table, "pooled"), described)
    tiles = math.nan if is_partial else len(probabilities)
    values = {**topology.descriptors, **interface}
    return _descriptor_row(name or table_name(path), values, is_partial, tiles)


def table_name(path: Path) -> str:
    """A table's slide: its folder, where `tira predict` wrote it, and otherwise its stem."""
    return path.resolve().parent.name if path.name.lower() == TILES_FILE else path.stem


def _complete(table: Table, column: str, values: Floats) -> Floats:
    for line in table.cells.index[np.isnan(values)]:
        raise table.error(line, column, "is missing")
    return values


def _optional(table: Table, name: str) -> Floats | None:
    """A column's numbers, or None if it is absent or wholly blank."""
    values = table.optional_numbers(name)
    return None if np.isnan(values).all() else _complete(table, table.require(name), values)


def _flags(table: Table, name: str) -> Flags | None:
    values = _optional(table, name)
    return None if values is None else values > 0


def _probabilities(table: Table) -> Floats:
    columns = [table.require(name) for name in PROBABILITY_COLUMNS]
    values = np.stack([_complete(table, c, table.numbers(c)) for c in columns], axis=1)
    wrong = (values.min(axis=1) < 0) | (np.abs(values.sum(axis=1) - 1) > 0.05)
    for line in table.cells.index[wrong]:
        raise TiraError(
            f"{table.name}, line {line}: the p_ columns must be probabilities that sum to 1."
        )
    return values


def _positions(table: Table) -> Floats | None:
    x, y = (_optional(table, table.require(axis)) for axis in "xy")
    if x is None or y is None:
        return None
    width, height = _optional(table, "size"), _optional(table, "height")
    if width is not None and height is not None and height.all() and width.all():
        # Back on a square grid. Rounding takes off the error of the table's eight digits.
        x, y = (x / width).round(3), (y / height).round(3)
    xy = np.stack([x, y], axis=1)
    for line in table.cells.index[pd.DataFrame(xy).duplicated().to_numpy()]:
        raise TiraError(
            f"{table.name}, line {line} repeats an earlier tile's x and y. Give one table a slide, "
            "and one row a tile."
        )
    return xy

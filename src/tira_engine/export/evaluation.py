"""Writing what `tira evaluate` and `tira screen` found, but never over the user's own files."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from tira_engine.evaluation.screening import GENES
from tira_engine.export.figures import write_evaluation
from tira_engine.storage.own_files import claim, csv_rows, holds, make_way
from tira_engine.tables.table import write_table

_ESTIMATE = ("value", "low", "high", "model", "patients")
# By these columns, the tables of releases that recorded no hashes are known to be ours.
_COLUMNS = {
    "metrics.csv": {"task", "metric", *_ESTIMATE, "positives"},
    "differences.csv": {"task", "metric", *_ESTIMATE, "minus"},
    "enrichment.csv": {"group", *_ESTIMATE, "minus"},
    "calibration.csv": {"predicted", "observed", "patients", "task", "model"},
    "decision.csv": {"threshold", "net_benefit", "treat_all", "task", "model"},
    "screening.csv": {"descriptor", "mean_rho", "selected", "patients"},
}
_EVALUATION_FILES = (
    *("calibration.png", "decision.png"),
    *(name for name in _COLUMNS if name != "screening.csv"),
)


def _looks_ours(path: Path) -> bool:
    if path.suffix == ".png":
        table = path.with_suffix(".csv")
        return holds(path, b"Matplotlib") and table.is_file() and _looks_ours(table)
    return set(next(iter(csv_rows(path)), [])) - set(GENES) == _COLUMNS[path.name]


def make_way_for_evaluation(out: Path) -> None:
    for name in _EVALUATION_FILES:
        make_way(out / name, _looks_ours)


def write_own_evaluation(tables: Mapping[str, pd.DataFrame], out: Path) -> None:
    """The earlier evaluation goes first, so that a kill cannot leave files of both."""
    make_way_for_evaluation(out)
    for name in _EVALUATION_FILES:
        (out / name).unlink(missing_ok=True)
    write_evaluation(tables, out)
    for name in _EVALUATION_FILES:
        if (out / name).exists():
            claim(out / name)


def write_screening(table: pd.DataFrame, path: Path) -> None:
    make_way(path, _looks_ours)
    write_table(table, path)
    claim(path)

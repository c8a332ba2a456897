"""Writing what `tira evaluate` and `tira screen` found, but never over the user's own files."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from tira_engine.evaluation.curves import CURVES
from tira_engine.evaluation.plots import curve_figure, save_figure
from tira_engine.evaluation.screening import GENES
from tira_engine.storage.own_files import claim, csv_rows, holds, make_way
from tira_engine.tables.table import write_table

_ESTIMATE = ("value", "low", "high", "model", "patients")
# A table whose hash was not recorded is recognized as ours by its columns.
_COLUMNS = {
    "metrics.csv": {"task", "metric", *_ESTIMATE, "positives"},
    "differences.csv": {"task", "metric", *_ESTIMATE, "minus"},
    "enrichment.csv": {"group", *_ESTIMATE, "minus"},
    "roc.csv": {"false_positive_rate", "sensitivity", "task", "model"},
    "precision_recall.csv": {"recall", "precision", "task", "model"},
    "calibration.csv": {"predicted", "observed", "patients", "task", "model"},
    "decision.csv": {"threshold", "net_benefit", "treat_all", "task", "model"},
    "screening.csv": {"descriptor", "mean_rho", "selected", "patients"},
}
_EVALUATION_FILES = (
    *(f"{kind}.png" for kind in CURVES),
    *(name for name in _COLUMNS if name != "screening.csv"),
)


def _looks_ours(path: Path) -> bool:
    if path.suffix == ".png":
        table = path.with_suffix(".csv")
        return holds(path, b"Matplotlib") and table.is_file() and _looks_ours(table)
    return set(next(iter(csv_rows(path)), [])) - set(GENES) == _COLUMNS[path.name]


def make_way_for_evaluation(out: Path) -> None:
    """Refuse a folder in which an evaluation would replace a file of the user's."""
    for name in _EVALUATION_FILES:
        make_way(out / name, _looks_ours)


def write_evaluation(tables: Mapping[str, pd.DataFrame], out: Path) -> None:
    """Write each table as CSV, and each curve as PNG too.

    An earlier evaluation is deleted first, so that the folder never holds files of both.
    """
    make_way_for_evaluation(out)
    for name in _EVALUATION_FILES:
        (out / name).unlink(missing_ok=True)
    for name, table in tables.items():
        write_table(table, out / f"{name}.csv")
    for kind in CURVES:
        save_figure(curve_figure(kind, tables[kind]), out / f"{kind}.png")
    for name in _EVALUATION_FILES:
        if (out / name).exists():
            claim(out / name)


def write_screening(table: pd.DataFrame, path: Path) -> None:
    """Write the table that `screen` returned."""
    make_way(path, _looks_ours)
    write_table(table, path)
    claim(path)

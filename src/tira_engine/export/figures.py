"""An evaluation's tables and curves, as files."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tira_engine.evaluation.comparison import CURVES
from tira_engine.storage.files import writing
from tira_engine.tables.table import write_table

_GUIDE = "#777777"


def write_evaluation(tables: Mapping[str, pd.DataFrame], out: Path) -> None:
    """An earlier evaluation's table that this one lacks is removed, or it would pass for its."""
    for name in {"differences", "enrichment"} - set(tables):
        (out / f"{name}.csv").unlink(missing_ok=True)
    for name, table in tables.items():
        write_table(table, out / f"{name}.csv")
    for kind in CURVES:
        write_figure(curve_figure(kind, tables[kind]), out / f"{kind}.png")


def write_figure(figure: Figure, path: Path) -> None:
    with writing(path) as draft:
        figure.savefig(draft, format="png", dpi=150)


def curve_figure(kind: str, points: pd.DataFrame) -> Figure:
    """A panel for each task, in a row for each cohort if the points have that column."""
    points = points if "cohort" in points else points.assign(cohort="")
    cohorts, tasks = (list(points[column].unique()) for column in ("cohort", "task"))
    figure = Figure((4.2 * len(tasks), 4 * len(cohorts)), layout="constrained")
    for (cohort, task), rows in points.groupby(["cohort", "task"]):
        place = cohorts.index(cohort) * len(tasks) + tasks.index(task) + 1
        axes = figure.add_subplot(len(cohorts), len(tasks), place)
        axes.set_title(f"{cohort} {str(task).upper()}".strip(), parse_math=False)
        (_calibration if kind == "calibration" else _decision)(axes, rows)
        for text in axes.legend().get_texts():
            text.set_parse_math(False)
    return figure


def _calibration(axes: Axes, points: pd.DataFrame) -> None:
    axes.plot([0, 1], [0, 1], "--", color=_GUIDE)
    for model, rows in points.groupby("model", sort=False):
        axes.plot(rows["predicted"], rows["observed"], "o-", label=model)
    axes.set(xlabel="Mean predicted probability", ylabel="Observed share")


def _decision(axes: Axes, points: pd.DataFrame) -> None:
    curves = list(points.groupby("model", sort=False))
    for model, rows in curves:
        axes.plot(rows["threshold"], rows["net_benefit"], label=model)
    rows = curves[0][1]
    axes.plot(rows["threshold"], rows["treat_all"], "--", color=_GUIDE, label="Treat all")
    axes.axhline(0, linestyle=":", color=_GUIDE, label="Treat none")
    top = 1.1 * max(points["net_benefit"].max(), rows["treat_all"].max(), 0.05)
    axes.set(xlabel="Threshold probability", ylabel="Net benefit", ylim=(-top / 4, top))

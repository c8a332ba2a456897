"""ROC, precision-recall, calibration and decision curves, as matplotlib figures."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notebook_figure import NotebookFigure
from tira_engine.core.notes import Note
from tira_engine.core.tasks import task_named
from tira_engine.evaluation.curves import CURVES
from tira_engine.storage.files import writing

USUAL_CURVES = ("roc", "precision_recall", "calibration")
_GUIDE_COLOR = "#777777"
_PANEL_INCHES = (4.2, 4)
_WHOLE_RANGE = (-0.02, 1.02)


def plot_evaluation(
    tables: Mapping[str, pd.DataFrame], curves: str | Sequence[str] = USUAL_CURVES
) -> Figure:
    """Draw an evaluation's curves, with a row for each task and a line for each model.

    Args:
        tables: What `evaluate` returned.
        curves: The columns of the figure: any of "roc", "precision_recall", "calibration" and
            "decision".

    Returns:
        A figure that needs no window. Save it with its `savefig`.

    Raises:
        TiraError: If a curve is not one of those four, or `tables` is something else.
    """
    kinds = [curves] if isinstance(curves, str) else list(curves)
    if not kinds or set(kinds) - set(CURVES):
        text = f"The curves must be among {', '.join(CURVES)}, but are {kinds}."
        raise TiraError(Note("unknown_curve", text))
    if not isinstance(tables, Mapping):
        text = "Give the tables that evaluate returns, as in plot_evaluation(evaluate(scores))."
        raise TiraError(Note("not_an_evaluation", text))
    tasks = tables[kinds[0]]["task"].unique()
    figure = _blank_figure(len(tasks), len(kinds))
    for row, task in zip(
        figure.subplots(len(tasks), len(kinds), squeeze=False), tasks, strict=True
    ):
        for axes, kind in zip(row, kinds, strict=True):
            _draw(axes, kind, tables[kind][tables[kind]["task"] == task], task_named(task).label)
    return figure


def plot_scores(scores: Mapping[str, tuple[Flags, Floats]], label: str = "held-out") -> Figure:
    """The usual curves of one model, from each task's (patients,) labels and probabilities."""
    tables = {
        kind: pd.concat(
            CURVES[kind](*pair).assign(task=task, model=label) for task, pair in scores.items()
        )
        for kind in USUAL_CURVES
    }
    return plot_evaluation(tables)


def curve_figure(kind: str, points: pd.DataFrame) -> Figure:
    """One kind of curve, with the tasks side by side, and a row for each `cohort` in `points`."""
    points = points if "cohort" in points else points.assign(cohort="")
    cohorts, tasks = (list(points[column].unique()) for column in ("cohort", "task"))
    figure = _blank_figure(len(cohorts), len(tasks))
    for (cohort, task), rows in points.groupby(["cohort", "task"]):
        place = cohorts.index(cohort) * len(tasks) + tasks.index(task) + 1
        axes = figure.add_subplot(len(cohorts), len(tasks), place)
        _draw(axes, kind, rows, f"{cohort} {task_named(str(task)).label}".strip())
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure as a PNG file, whole or not at all."""
    with writing(path) as draft:
        figure.savefig(draft, format="png", dpi=150)


def _blank_figure(rows: int, columns: int) -> Figure:
    size = (_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows)
    return NotebookFigure(size, layout="constrained")


def _draw(axes: Axes, kind: str, points: pd.DataFrame, title: str) -> None:
    _PAINTERS[kind](axes, points)
    # Names are the user's, so a dollar sign in one must not start a formula.
    axes.set_title(title, parse_math=False)
    for text in axes.legend().get_texts():
        text.set_parse_math(False)


def _roc(axes: Axes, points: pd.DataFrame) -> None:
    axes.plot([0, 1], [0, 1], "--", color=_GUIDE_COLOR)
    for model, rows in points.groupby("model", sort=False):
        x, y = rows["false_positive_rate"], rows["sensitivity"]
        area = np.sum(x.diff() * y.rolling(2).mean())
        axes.plot(x, y, label=f"{model} (AUROC {area:.2f})")
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", xlim=_WHOLE_RANGE, ylim=_WHOLE_RANGE)


def _precision_recall(axes: Axes, points: pd.DataFrame) -> None:
    for model, rows in points.groupby("model", sort=False):
        x, y = rows["recall"], rows["precision"]
        label = f"{model} (AUPRC {np.sum(x.diff() * y):.2f})"
        (line,) = axes.step(x, y, where="pre", label=label)
        # The last point calls every patient positive, so its precision is that of chance.
        axes.axhline(y.iloc[-1], linestyle=":", color=line.get_color())
    axes.set(xlabel="Recall", ylabel="Precision", xlim=_WHOLE_RANGE, ylim=_WHOLE_RANGE)


def _calibration(axes: Axes, points: pd.DataFrame) -> None:
    axes.plot([0, 1], [0, 1], "--", color=_GUIDE_COLOR)
    for model, rows in points.groupby("model", sort=False):
        axes.plot(rows["predicted"], rows["observed"], "o-", label=model)
    axes.set(xlabel="Mean predicted probability", ylabel="Observed share")


def _decision(axes: Axes, points: pd.DataFrame) -> None:
    curves = list(points.groupby("model", sort=False))
    for model, rows in curves:
        axes.plot(rows["threshold"], rows["net_benefit"], label=model)
    rows = curves[0][1]
    axes.plot(rows["threshold"], rows["treat_all"], "--", color=_GUIDE_COLOR, label="Treat all")
    axes.axhline(0, linestyle=":", color=_GUIDE_COLOR, label="Treat none")
    top = 1.1 * max(points["net_benefit"].max(), rows["treat_all"].max(), 0.05)
    axes.set(xlabel="Threshold probability", ylabel="Net benefit", ylim=(-top / 4, top))


_PAINTERS: dict[str, Callable[[Axes, pd.DataFrame], None]] = {
    "roc": _roc,
    "precision_recall": _precision_recall,
    "calibration": _calibration,
    "decision": _decision,
}

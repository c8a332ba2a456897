"""An evaluation's tables and curves, as files."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tira_engine.files import writing
from tira_engine.tables import write_table

_GUIDE = "#777777"


def write_evaluation(tables: Mapping[str, pd.DataFrame], out: Path) -> None:
    for name, table in tables.items():
        write_table(table, out / f"{name}.csv")
    for name, draw in (("calibration", _calibration), ("decision", _decision)):
        tasks = dict(list(tables[name].groupby("task")))
        figure = Figure((4.2 * len(tasks), 4), layout="constrained")
        for index, (task, points) in enumerate(tasks.items(), 1):
            draw(axes := figure.add_subplot(1, len(tasks), index, title=str(task).upper()), points)
            for text in axes.legend().get_texts():
                text.set_parse_math(False)
        with writing(out / f"{name}.png") as draft:
            figure.savefig(draft, format="png", dpi=150)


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

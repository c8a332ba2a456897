"""A study's versions of the paper's Figures 2, S1 and S2."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from tira_engine.bags.placement import in_pixels
from tira_engine.cohorts.cases import Case
from tira_engine.cohorts.scores import ENRICHMENT
from tira_engine.core.tasks import task_named
from tira_engine.evaluation.comparison import curve_points
from tira_engine.evaluation.plots import curve_figure
from tira_engine.models.folder import load_model
from tira_engine.prediction.display.maps import INTERFACE_COLOR, heatmaps, outline_px
from tira_engine.prediction.result import Prediction
from tira_engine.prediction.scoring import score_bag
from tira_engine.study.results import Results, variant_name
from tira_engine.study.runs import PAIR, Run


@dataclass(frozen=True, eq=False)
class StudyFigure:
    """One figure of the report. `rows` holds the points that are drawn, or the slides shown.

    If there is no `figure`, the report shows `needs` instead.
    """

    name: str
    title: str
    rows: pd.DataFrame
    figure: Figure | None
    needs: str


def study_figures(results: Results) -> Iterator[StudyFigure]:
    yield _attention_maps(results)
    for number, kind in enumerate(("calibration", "decision"), 1):
        parts = [
            curve_points(results.scores(PAIR, target), kind).assign(cohort=target)
            for target in results.plan.cross_cancer_targets()
        ]
        rows = pd.concat(parts) if parts else pd.DataFrame()
        yield StudyFigure(
            f"figure_s{number}_{kind}",
            f"Figure S{number}. {kind.capitalize()} curves",
            rows,
            None if rows.empty else curve_figure(kind, rows),
            "It needs the method tira or abmil, and a target with both classes.",
        )


def _typical_cases(results: Results, run: Run) -> Iterator[tuple[str, str, Case]]:
    """For each target and task, the positive patient whose interface enrichment is the median.

    A rule chooses them, so that the figure is typical and not flattering.
    """
    for target in results.plan.cross_cancer_targets():
        (scores,) = results.scores([run.variant], target).values()
        ranked = scores.by_patient(ENRICHMENT).sort_values().index
        cases = {case.patient.id: case for case in run.transfer.targets[target].cases}
        shown: set[str] = set()
        for task in results.plan.task_names:
            positives = [name for name in ranked if cases[name].patient.label(task)]
            if positives := [name for name in positives if name not in shown] or positives:
                shown.add(name := positives[len(positives) // 2])
                yield target, task_named(task).positive, cases[name]


def _attention_maps(results: Results) -> StudyFigure:
    runs = [run for variant in PAIR[::-1] if (run := results.find(variant))]
    cases = list(_typical_cases(results, runs[-1])) if runs else []
    figure = Figure((3.6 * max(1, len(cases)), 3.2 * max(1, len(runs))), layout="constrained")
    rows = []
    for line, run in enumerate(runs if cases else []):
        model = load_model(run.model_folder)
        for column, (target, group, case) in enumerate(cases):
            bag = max(run.transfer.data.bags(case), key=lambda bag: bag.tiling.count)
            axes = figure.add_subplot(len(runs), len(cases), line * len(cases) + column + 1)
            title = f"{variant_name(run.variant)}: {target}, {group}\n{case.patient.id}"
            axes.set_title(title, fontsize=9, parse_math=False)
            _draw_attention(figure, axes, score_bag(in_pixels(bag, 1.0), model, min_tumor_mm2=0))
            rows.append(
                {
                    "model": variant_name(run.variant),
                    "cohort": target,
                    "group": group,
                    "slide": bag.name,
                }
            )
    return StudyFigure(
        "figure_2_attention",
        "Figure 2. log10 attention, with the interface outlined, for patients of median enrichment",
        pd.DataFrame(rows),
        figure if rows else None,
        "It needs a tissue classifier, and a target whose tiles have coordinates.",
    )


def _draw_attention(figure: Figure, axes: Axes, result: Prediction) -> None:
    xy_px, side_px = result.tiling.xy_px, result.tiling.tile_px
    heatmap = heatmaps(result).get("attention")
    axes.set_axis_off()
    if heatmap is None or xy_px is None or result.maps.interface is None:
        axes.text(0, 0.5, result.notes[0], wrap=True, fontsize=8, parse_math=False)
        return
    squares = xy_px[:, None] + side_px * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    tiles = PolyCollection(list(squares), array=heatmap.values, cmap=heatmap.colormap)
    tiles.set(clim=heatmap.limits, antialiased=False)
    edges = outline_px(xy_px[result.maps.interface], side_px)
    axes.add_collection(tiles)
    axes.add_collection(LineCollection(list(edges), colors=INTERFACE_COLOR, linewidths=0.8))
    axes.autoscale_view()
    axes.set_aspect("equal")
    axes.invert_yaxis()
    figure.colorbar(tiles, ax=axes, shrink=0.7)

"""A result as one matplotlib figure: its scores, then its maps, then its notes."""

import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from PIL import Image

from tira_engine.core.notebook_figure import NotebookFigure
from tira_engine.core.tasks import task_named
from tira_engine.models.card import RESEARCH_ONLY
from tira_engine.prediction.display.maps import Heatmap, heatmaps
from tira_engine.prediction.display.pictures import bounds_px, legend, map_pictures, slide_of
from tira_engine.prediction.result import Prediction
from tira_engine.prediction.score import Score
from tira_engine.storage.places import without_folders
from tira_engine.topology.adjacency import usual_spacing

_WIDTH_IN, _LINE_IN, _SCORE_IN = 11.0, 0.19, 0.5
_LINE_CHARACTERS = 150
_MOST_COLUMNS = 5
_BLUE, _RED, _GREY, _PALE = "#1769c9", "#b40426", "#59616d", "#e8ebef"
# Positions that are not in pixels are drawn as if a tile were this many pixels wide.
_NOMINAL_TILE_PX = 100
# A strip across the figure: its height in inches, and what draws it.
Strip = tuple[float, Callable[[SubFigure], None]]


def result_figure(result: Prediction) -> Figure:
    """The figure of `Prediction.plot`. Parts that the result has nothing for are left out."""
    notes = [without_folders(note, result.source) for note in result.notes]
    strips = [_text([result.name], size=14, weight="bold")]
    if result.scores:
        scores = list(result.scores.values())
        strips.append((0.55 + _SCORE_IN * len(scores), partial(_draw_scores, scores)))
    else:
        strips.append(_text([f"{result.headline.capitalize()}. {notes.pop(0)}"], 11, color=_RED))
    strips += _map_strips(result) or _chart_strips(result)
    model = f"Model: {result.model.name} ({result.model.id}). {RESEARCH_ONLY}"
    strips.append(_text([*notes, model], size=9, color=_GREY))
    heights_in = [height for height, _ in strips]
    figure = NotebookFigure((_WIDTH_IN, sum(heights_in)), layout="constrained")
    grid = figure.add_gridspec(len(strips), height_ratios=heights_in, hspace=0)
    for row, (_, draw) in enumerate(strips):
        draw(figure.add_subfigure(grid[row]))
    return figure


def _text(
    paragraphs: Sequence[str], size: int, color: str = "black", weight: str = "normal"
) -> Strip:
    width = _LINE_CHARACTERS * 9 // size
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, width)]

    def draw(part: SubFigure) -> None:
        # Names come from users, and dollar signs in them are no formula.
        style = {"size": size, "color": color, "weight": weight, "linespacing": 1.4}
        part.text(0.01, 0.5, "\n".join(lines), style, va="center", parse_math=False)

    return 0.15 + len(lines) * _LINE_IN * size / 9, draw


def _draw_scores(scores: Sequence[Score], part: SubFigure) -> None:
    """A track from 0 to 1 for each task, with its folds, their mean and the threshold."""
    tracks, key = part.subplots(1, 2, width_ratios=(5, 1))
    for row, score in enumerate(scores):
        tracks.barh(row, 1, 0.24, color=_PALE)
        if score.interval:
            low, high = score.interval
            tracks.barh(row, high - low, 0.24, low, color="#b9d3f2", label="sampling interval")
        if not score.no_call:
            tracks.plot(score.cut, row, "|", color="black", ms=14, mew=1.5, label="threshold")
        tracks.plot(score.folds, [row] * len(score.folds), "o", color=_GREY, ms=4, label="folds")
        tracks.plot(score.probability, row, "D", color=_BLUE, ms=7, label="score")
        tracks.text(
            0, row - 0.24, f"{score.label} {score.probability:.2f}, {score.verdict}", size=11
        )
    tracks.set(xlim=(-0.01, 1.01), ylim=(len(scores) - 0.7, -0.65), yticks=[])
    tracks.tick_params(labelsize=8, colors=_GREY)
    tracks.set_xlabel("score", size=8, color=_GREY, loc="right")
    tracks.spines[:].set_visible(False)
    handles, labels = tracks.get_legend_handles_labels()
    marks = dict(zip(labels, handles, strict=True))
    key.set_axis_off()
    key.legend(marks.values(), marks, loc="center left", frameon=False, fontsize=8)


def _map_strips(result: Prediction) -> list[Strip]:
    """The slide and its maps in rows, and the legend. Nothing if the tiles have no positions."""
    drawn = _with_pixel_positions(result)
    with slide_of(drawn) as slide:
        pictures = map_pictures(drawn, slide)
    if not pictures:
        return []
    first = next(iter(pictures.values()))
    aspect = first.height / first.width
    rows = math.ceil(len(pictures) / (_MOST_COLUMNS if aspect > 1 else 3))
    columns = math.ceil(len(pictures) / rows)
    height_in = float(np.clip(aspect * _WIDTH_IN / columns, 1.0, 3.8)) + 0.75

    def draw(part: SubFigure) -> None:
        found = heatmaps(result)
        for number, (key, picture) in enumerate(pictures.items(), 1):
            axes = part.add_subplot(rows, columns, number)
            _draw_picture(axes, picture, drawn, _title(key))
            if number == 1 and result.tiling.slide:
                _add_scale_bar(axes, result.tiling.slide.grid.mpp)
            if key in found:
                _add_color_bar(axes, found[key])

    strips: list[Strip] = [(rows * height_in, draw)]
    return [*strips, _legend_strip(result)] if "tissue" in pictures else strips


def _with_pixel_positions(result: Prediction) -> Prediction:
    """Some feature files give positions in microns, or no tile size. Their spacing gives one."""
    tiling = result.tiling
    if (
        tiling.positions is None
        or tiling.count < 2
        or (tiling.xy_px is not None and tiling.tile_px)
    ):
        return result
    spacing = usual_spacing(tiling.positions) or 1
    scale = _NOMINAL_TILE_PX / spacing if tiling.xy_px is None else 1
    xy_px = np.rint(tiling.positions * scale).astype(np.int64)
    return replace(result, tiling=replace(tiling, xy_px=xy_px, tile_px=round(spacing * scale)))


def _title(key: str) -> str:
    fixed = {"slide": "Slide", "tissue": "Tissue classes", "attention": "Attention (log10)"}
    return fixed.get(key) or f"Evidence for {task_named(key).label}"


def _draw_picture(axes: Axes, picture: Image.Image, result: Prediction, title: str) -> None:
    """The axes count level-0 pixels, so that users can draw their own shapes on them."""
    (left, top), (right, bottom) = bounds_px(result.tiling)
    axes.imshow(picture, extent=(left, right, bottom, top))
    axes.set_title(title, size=10)
    axes.set(xticks=[], yticks=[], anchor="N")
    axes.spines[:].set_color(_PALE)


def _add_scale_bar(axes: Axes, mpp: float) -> None:
    """The longest bar of 1, 2 or 5 times a power of ten that fits in a third of the width."""
    width_mm = np.ptp(axes.get_xlim()) * mpp / 1000
    most_mm = width_mm / 3
    power = 10.0 ** math.floor(math.log10(most_mm))
    length_mm = max(step * power for step in (1, 2, 5) if step == 1 or step * power <= most_mm)
    axes.plot((0.03, 0.03 + length_mm / width_mm), (0.03, 0.03), "k", transform=axes.transAxes)
    axes.text(0.03, 0.05, f"{length_mm:g} mm", size=8, transform=axes.transAxes)


def _add_color_bar(axes: Axes, heatmap: Heatmap) -> None:
    below = axes.inset_axes((0, -0.06, 1, 0.04))
    colors = ScalarMappable(cmap=heatmap.colormap)
    axes.figure.colorbar(colors, below, orientation="horizontal").outline.set_visible(False)
    labels = ("against", "for") if heatmap.signed_for else heatmap.end_labels()
    below.set_xticks((0, 1), labels, size=8)
    below.tick_params(length=0)
    for label, side in zip(below.get_xticklabels(), ("left", "right"), strict=True):
        label.set(horizontalalignment=side)


def _legend_strip(result: Prediction) -> Strip:
    patches = [Patch(color=color, label=label) for label, color in legend(result).items()]
    rows = math.ceil(len(patches) / 7)

    def draw(part: SubFigure) -> None:
        columns = math.ceil(len(patches) / rows)
        part.legend(handles=patches, loc="center left", ncols=columns, frameon=False, fontsize=9)

    return 0.1 + rows * _LINE_IN, draw


def _chart_strips(result: Prediction) -> list[Strip]:
    """What can be shown of tiles without positions: their classes, attention and evidence."""
    charts: list[Callable[[Axes], None]] = []
    if result.maps.probabilities is not None:
        charts.append(partial(_draw_class_shares, result))
    charts += [partial(_draw_histogram, key, one) for key, one in heatmaps(result).items()]
    rows = math.ceil(len(charts) / 4)

    def draw(part: SubFigure) -> None:
        for number, chart in enumerate(charts, 1):
            axes = part.add_subplot(rows, math.ceil(len(charts) / rows), number)
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=8)
            chart(axes)

    return [(2.8 * rows, draw)] if charts else []


def _draw_class_shares(result: Prediction, axes: Axes) -> None:
    assert result.maps.probabilities is not None
    tissues = result.tissues
    counts = np.bincount(result.maps.probabilities.argmax(axis=1), minlength=len(tissues))
    axes.barh(range(len(tissues)), counts / counts.sum(), color=[t.color for t in tissues])
    axes.set_yticks(range(len(tissues)), [tissue.label for tissue in tissues])
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_title(_title("tissue"), size=10)
    axes.set_xlabel(f"share of {counts.sum():,} tiles", size=8)


def _draw_histogram(key: str, heatmap: Heatmap, axes: Axes) -> None:
    values = heatmap.values[~np.isnan(heatmap.values)].astype(float)
    reach = np.abs(values).max() or 1
    span = (-reach, reach) if heatmap.signed_for else (values.min() - 0.01, values.max() + 0.01)
    counts, edges = np.histogram(values, 24, span)
    colors = np.where(edges[1:] + edges[:-1] > 0, _RED, _BLUE) if heatmap.signed_for else _GREY
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color=colors)
    axes.locator_params(nbins=4)
    axes.locator_params("y", integer=True)
    axes.set_title(_title(key), size=10)
    axes.set_ylabel("pooled tiles", size=8)
    axes.set_xlabel("fall in the score without the tile" if heatmap.signed_for else "", size=8)

"""What the viewer and the report show of a result: colored values, outlines and top tiles."""

from dataclasses import dataclass

import numpy as np
import shapely
from matplotlib import colormaps
from matplotlib.colors import to_hex

from tira_engine.core.arrays import Floats, Ints
from tira_engine.core.tasks import task_named
from tira_engine.prediction.result import Prediction
from tira_engine.slides.quality import Flaw

INTERFACE_COLOR = "#00ffff"
FLAW_COLORS = {
    Flaw.INK: "#8a8a8a",
    Flaw.BLUR: "#5f8791",
    Flaw.DAMAGE: "#ff00ff",
    Flaw.FOLD: "#4b3621",
}
_ATTENTION_FLOOR = 1e-30


@dataclass(frozen=True, eq=False)
class Heatmap:
    """A value for each of N tiles, and how to color it.

    Attributes:
        title: What the values are.
        values: (N,) values, NaN for tiles that were not pooled.
        limits: The values at the two ends of the color bar. A few outliers lie beyond them.
        colormap: The name of a matplotlib colormap.
        signed_for: For evidence, what positive values speak for, such as "MSI-H".
    """

    title: str
    values: Floats
    limits: tuple[float, float]
    colormap: str
    signed_for: str = ""

    def end_labels(self, limits: tuple[float, float] | None = None) -> tuple[str, str]:
        """What to write under the two ends of the color bar."""
        if self.signed_for:
            return f"against {self.signed_for}", f"for {self.signed_for}"
        low, high = limits or self.limits
        return f"{low:.2f}", f"{high:.2f}"

    def rgba(self, shares: Floats) -> Floats:
        """(N, 4) colors for places on the bar, from 0 to 1. Weak evidence is nearly transparent."""
        rgba = np.asarray(colormaps[self.colormap](shares))
        if self.signed_for:
            rgba[:, 3] *= np.nan_to_num(4 * np.abs(shares - 0.5)).clip(0.2, 1)
        return rgba

    def colors(self, steps: int = 9) -> list[str]:
        """Evenly spaced colors of the bar, as "#rrggbb"."""
        return [to_hex(colormaps[self.colormap](at)) for at in np.linspace(0, 1, steps)]


def heatmaps(prediction: Prediction) -> dict[str, Heatmap]:
    """The heatmaps that a result has, under the key "attention" and its tasks' names."""
    maps = prediction.maps
    if maps.attention is None or maps.pooled is None:
        return {}
    values = np.where(maps.pooled, np.log10(np.maximum(maps.attention, _ATTENTION_FLOOR)), np.nan)
    low, high = np.nanpercentile(values, [2, 99]).tolist()
    high = max(high, low + 0.02)
    found = {"attention": Heatmap("log10 attention", values, (low, high), "inferno")}
    for task in prediction.scores:
        if (evidence := prediction.evidence(task)) is not None:
            values, positive = np.where(maps.pooled, evidence, np.nan), task_named(task).positive
            reach = float(np.nanpercentile(np.abs(values), 95)) or 1.0
            found[task] = Heatmap("Evidence", values, (-reach, reach), "coolwarm", positive)
    return found


def top_tiles(prediction: Prediction, count: int, task: str | None = None) -> dict[str, Ints]:
    """By caption, the rows of the most attended tiles and of those with most evidence each way.

    The evidence is for `task`: by default the model's main one.
    """
    found, task = heatmaps(prediction), task or prediction.model.tasks[0]
    strengths = {}
    if "attention" in found:
        strengths["Most attended"] = 10 ** found["attention"].values
    if task in found:
        strengths[f"For {found[task].signed_for}"] = found[task].values
        strengths[f"Against {found[task].signed_for}"] = -found[task].values
    ranked = {caption: np.argsort(-values)[:count] for caption, values in strengths.items()}
    return {caption: rows[strengths[caption][rows] > 0] for caption, rows in ranked.items()}


def merged_tiles(xy_px: Ints, tile_px: int) -> shapely.Geometry:
    """The area that the tiles with these (N, 2) top-left corners cover."""
    return shapely.union_all(shapely.box(*xy_px.T, *(xy_px + tile_px).T))


def outline_px(xy_px: Ints, tile_px: int) -> Ints:
    """The outline of these tiles, as (E, 2, 2): the (x, y) of both ends of each outer edge."""
    sides = tile_px * np.array([[0, 0, 1, 0], [0, 1, 1, 1], [0, 0, 0, 1], [1, 0, 1, 1]])
    edges = (np.tile(xy_px, 2)[:, None] + sides).reshape(-1, 4)
    distinct, uses = np.unique(edges, axis=0, return_counts=True)
    return np.asarray(distinct[uses == 1].reshape(-1, 2, 2))

"""Which class each tile of a result has: as maps, and as text for the tile under the pointer."""

from dataclasses import dataclass

import numpy as np

from tira_engine.core.arrays import Ints
from tira_engine.prediction.display.maps import FLAW_COLORS
from tira_engine.prediction.result import Prediction
from tira_engine.slides.quality import FLAW_LABELS, Flaw
from tira_engine.viewing.raster import Raster


@dataclass(frozen=True, eq=False)
class ClassMap:
    """A class for each of N tiles.

    Attributes:
        raster: Where the tiles lie.
        numbers: (N,) the number of each tile's class, from 1.
        labels: The name of each class, by its number.
        colors: The color of each class as '#rrggbb', by its number.
    """

    raster: Raster
    numbers: Ints
    labels: dict[int, str]
    colors: dict[int, str]


def class_maps(prediction: Prediction) -> dict[str, ClassMap]:
    """A result's maps of classes: 'tissue', and 'flawed' for the tiles that were left out."""
    tiling, probabilities = prediction.tiling, prediction.maps.probabilities
    found = {}
    if probabilities is not None and tiling.xy_px is not None:
        tissues = dict(enumerate(prediction.tissues, 1))
        found["tissue"] = ClassMap(
            Raster.of(tiling.xy_px, tiling.tile_px),
            probabilities.argmax(axis=1) + 1,
            {number: tissue.label for number, tissue in tissues.items()},
            {number: tissue.color for number, tissue in tissues.items()},
        )
    if len(tiling.flawed):
        found["flawed"] = ClassMap(
            Raster.of(tiling.flawed[:, :2], tiling.tile_px),
            tiling.flawed[:, 2],
            {int(flaw): label for flaw, label in FLAW_LABELS.items()},
            {int(flaw): FLAW_COLORS[flaw] for flaw in FLAW_LABELS},
        )
    return found


def readout(prediction: Prediction, x_px: float, y_px: float) -> str:
    """A line on the tile at a point in level-0 pixels: its class and attention. '' if none."""
    tiling, maps = prediction.tiling, prediction.maps

    def rows_at(corners: Ints) -> Ints:
        offsets = np.array([x_px, y_px]) - corners
        return np.flatnonzero(((offsets >= 0) & (offsets < tiling.tile_px)).all(axis=1))

    for row in rows_at(tiling.flawed[:, :2]):
        return f"{FLAW_LABELS[Flaw(tiling.flawed[row, 2])]}: left out"
    if tiling.xy_px is None or not len(rows := rows_at(tiling.xy_px)):
        return ""
    row, parts = rows[-1], []
    if maps.probabilities is not None:
        chances = maps.probabilities[row]
        parts.append(f"{prediction.tissues.classes[chances.argmax()].label} {chances.max():.0%}")
    if maps.attention is not None:
        weight = maps.attention[row]
        parts.append(f"log10 attention {np.log10(weight):.2f}" if weight else "not pooled")
    if maps.interface is not None and maps.interface[row]:
        parts.append("interface")
    return ", ".join(parts)

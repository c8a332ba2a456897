"""Learning curves: what is recorded of each epoch, and the table `curves.csv` of them all."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd


class Epoch(NamedTuple):
    """One point of a curve. `kept` marks the epoch whose weights the model has."""

    loss: float
    validation_loss: float = math.nan
    validation_auroc: float = math.nan
    kept: bool = False


def with_kept(curve: Sequence[Epoch], kept: int) -> list[Epoch]:
    return [epoch._replace(kept=number == kept) for number, epoch in enumerate(curve)]


def curve_table(curves: Mapping[tuple[int, int | None], Sequence[Epoch]]) -> pd.DataFrame:
    """A row for each epoch of each (stage, fold). The table counts folds and epochs from 1."""
    rows = [
        (stage, math.nan if fold is None else fold + 1, number, *epoch)
        for (stage, fold), curve in curves.items()
        for number, epoch in enumerate(curve, 1)
    ]
    table = pd.DataFrame(rows, columns=["stage", "fold", "epoch", *Epoch._fields])
    return table.astype({"kept": int})

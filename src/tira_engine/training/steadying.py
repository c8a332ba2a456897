"""Finding the directions in which one patient's own features vary, so that they can be damped.

Whatever changes with the stain, the focus or the place in the tumor cannot tell the patient's
label. A small cohort has too few labels to learn to ignore it, but finding it needs no labels.
"""

from dataclasses import dataclass

import numpy as np
import torch

from tira_engine.core.arrays import Floats
from tira_engine.models.adapter import Adapter
from tira_engine.training.store import PooledTiles, seeded_draw

_MOST_TILES = 512
# Differences between places average out over a bag, and those between views do not.
_PLACE_WEIGHT = 0.1


@dataclass(eq=False)
class Variation:
    """The covariance within patients, summed over those who have been added."""

    total: Floats | float = 0.0
    patients: int = 0

    def add(self, patient_id: str, pooled: PooledTiles, seed: int) -> None:
        rows = seeded_draw(pooled.fields, _MOST_TILES, seed, patient_id)
        views, fields = pooled.views[:, rows], pooled.fields[rows]
        means = np.stack([views[:, fields == field].mean(axis=1) for field in np.unique(fields)])
        places = means.mean(axis=1)
        between_views = _covariance(means - places[:, None], len(means) * (len(views) - 1))
        between_places = _covariance(places - places.mean(axis=0), len(places) - 1)
        self.total = self.total + between_views + _PLACE_WEIGHT * between_places
        self.patients += 1


def _covariance(departures: Floats, degrees_of_freedom: int) -> Floats:
    rows = departures.reshape(-1, departures.shape[-1])
    return np.asarray(rows.T @ rows / max(1, degrees_of_freedom))


def fit_steadying(adapter: Adapter, variation: Variation, strength: float) -> None:
    """Shrink each of the most variable directions by the root of 1 + `strength` x its variance."""
    covariance = torch.as_tensor(variation.total).double() / variation.patients
    variances, axes = torch.linalg.eigh(covariance / torch.outer(adapter.scale, adapter.scale))
    kept = len(adapter.steady_cuts)
    adapter.steady_axes = axes[:, -kept:].half().float().contiguous()
    adapter.steady_cuts = 1 - (1 + strength * variances[-kept:].clamp(min=0)).rsqrt().float()

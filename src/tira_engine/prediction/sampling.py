"""How far the score of a sample of tiles may lie from the score of them all."""

import numpy as np
from scipy.special import expit, logit, stdtrit

from tira_engine.core.arrays import Floats, Ints

SETTLED_WITHIN = 0.05
# A small sample's interval is narrowest just when it has missed the tiles that matter most.
SETTLED_FROM_TILES = 512
# With fewer fields than this, the sample's own spread says little about the tiles not yet seen.
MIN_POOLED_FIELDS = 10
_EDGE = 1e-12


def sampling_interval(
    probability: float, evidence: Floats, attention: Floats, fields: Ints, share_seen: float
) -> tuple[float, float]:
    """A 95% jackknife interval, from each tile's effect on the score.

    Tiles are sampled a field at a time, so whole `fields` are left out. The interval is formed on
    the logit, shrinks to nothing as the sample becomes the slide, and widens when a few fields
    hold most of the attention.
    """
    owners = np.unique(fields, return_inverse=True)[1]
    weights = np.bincount(owners, attention)
    count = len(weights)
    if count < MIN_POOLED_FIELDS:
        return 0.0, 1.0
    # Leaving out a weight w moves a weighted mean by its pull over 1 - w, and pulls add up.
    falls = np.bincount(owners, evidence * (1 - attention)) / np.maximum(1 - weights, _EDGE)
    without = logit(np.clip(probability - falls, _EDGE, 1 - _EDGE))
    error = np.sqrt((1 - share_seen) * (count - 1) * without.var())
    effective_fields = 1 / float(np.sum(weights**2))
    reach = stdtrit(max(1.0, effective_fields - 1), 0.975) * error
    center = logit(np.clip(probability, _EDGE, 1 - _EDGE))
    return float(expit(center - reach)), float(expit(center + reach))

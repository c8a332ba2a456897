"""How far the score of a sample of tiles may lie from the score of them all."""

import numpy as np
from scipy.special import expit, logit, stdtrit

from tira_engine.core.arrays import Floats, Ints

SETTLED_WITHIN = 0.05
# A smaller sample never counts as settled: its interval may be narrow only because it has missed
# the tiles that matter most.
SETTLED_FROM_TILES = 512
# With fewer fields than this, the sample's own spread says little about the tiles not yet seen.
MIN_POOLED_FIELDS = 10
_EDGE = 1e-12


def sampling_interval(
    probability: float, evidence: Floats, attention: Floats, fields: Ints, share_seen: float
) -> tuple[float, float]:
    """A 95% jackknife interval for the whole slide's score, from a sample of its tiles.

    `evidence`, `attention` and `fields` are (N,), for the pooled tiles. A field is a group of
    tiles that are sampled together, so the jackknife leaves out one field at a time. The interval
    is formed on the logit. It shrinks to nothing as `share_seen` nears 1, and widens when a few
    fields hold most of the attention.
    """
    owners = np.unique(fields, return_inverse=True)[1]
    weights = np.bincount(owners, attention)
    count = len(weights)
    if count < MIN_POOLED_FIELDS:
        return 0.0, 1.0
    # Leaving out a tile of weight w moves a weighted mean by some amount over 1 - w. Those amounts
    # add up over a field's tiles, and are then divided by 1 minus the field's weight.
    falls = np.bincount(owners, evidence * (1 - attention)) / np.maximum(1 - weights, _EDGE)
    without = logit(np.clip(probability - falls, _EDGE, 1 - _EDGE))
    error = np.sqrt((1 - share_seen) * (count - 1) * without.var())
    effective_fields = 1 / float(np.sum(weights**2))
    reach = stdtrit(max(1.0, effective_fields - 1), 0.975) * error
    center = logit(np.clip(probability, _EDGE, 1 - _EDGE))
    return float(expit(center - reach)), float(expit(center + reach))

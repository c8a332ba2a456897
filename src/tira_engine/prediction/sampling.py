"""How far the score of a sample of tiles may lie from the score of them all."""

import numpy as np
from scipy.special import expit, logit, stdtrit

from tira_engine.arrays import Floats

SETTLED_WITHIN = 0.05
# A small sample's interval is narrowest just when it has missed the tiles that matter most.
SETTLED_FROM_TILES = 512
# With fewer tiles than this, the sample's own spread says little about the tiles not yet seen.
MIN_POOLED_TILES = 10
_EDGE = 1e-12


def sampling_interval(
    probability: float, evidence: Floats, attention: Floats, share_seen: float
) -> tuple[float, float]:
    """A 95% jackknife interval, from each tile's effect on the score.

    It is formed on the logit, shrinks to nothing as the sample becomes the slide, and widens when
    a few tiles hold most of the attention.
    """
    count = len(evidence)
    if count < MIN_POOLED_TILES:
        return 0.0, 1.0
    without = logit(np.clip(probability - evidence, _EDGE, 1 - _EDGE))
    error = np.sqrt((1 - share_seen) * (count - 1) * without.var())
    effective_tiles = 1 / float(np.sum(attention**2))
    reach = stdtrit(max(1.0, effective_tiles - 1), 0.975) * error
    center = logit(np.clip(probability, _EDGE, 1 - _EDGE))
    return float(expit(center - reach)), float(expit(center + reach))

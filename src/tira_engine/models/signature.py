"""Telling one encoder's features from another's of the same width, where files do not say.

The mean feature vectors of any two slides correlate strongly if one encoder made both. Those of
two encoders correlate only by chance, by about 1 / sqrt(width). A model's signature is the mean
vector of its training cohort.
"""

import numpy as np

from tira_engine.core.arrays import Floats

_CHANCE_LIMIT = 3.0


def _likeness(a: Floats, b: Floats) -> Floats:
    """Correlations along the last axis, in units of what chance gives."""
    a, b = (part - part.mean(axis=-1, keepdims=True) for part in (a, b))
    norms = np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1)
    return np.asarray((a * b).sum(axis=-1) / np.maximum(norms, 1e-30) * np.sqrt(a.shape[-1]))


def signature_of(patient_means: Floats) -> tuple[float, ...]:
    """The cohort's mean vector; or nothing, if its own patients do not clearly share it."""
    others = patient_means.sum(axis=0) - patient_means
    if np.percentile(_likeness(patient_means, others), 1) < 2 * _CHANCE_LIMIT:
        return ()
    return tuple(float(f"{value:.4g}") for value in patient_means.mean(axis=0))


def bears(signature: tuple[float, ...], features: Floats) -> bool:
    """Whether (N, width) features could be from the encoder that the signature is from."""
    if not signature:
        return True
    return bool(_likeness(features.mean(axis=0), np.array(signature)) >= _CHANCE_LIMIT)

"""Running the folds of a model on one bag."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit

from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.tissue import TissueSet
from tira_engine.models.adapter import Adapter
from tira_engine.models.folder import Model

_CHUNK_TILES = 4096


@dataclass(frozen=True, eq=False)
class EnsembleOutput:
    """What F folds make of N tiles, for the T tasks in the card's `outputs`.

    Attributes:
        folds: (F, T) probabilities.
        attention: (N,) the mean of the folds' attention, which sums to 1.
        evidence: (N, T) how far the mean probability falls when a tile is taken out. None if it
            was not asked for, there is one tile only, or the method cannot tell.
    """

    folds: Floats
    attention: Floats
    evidence: Floats | None


def pooled_tiles(probabilities: Floats, pooled_tissue: Sequence[str], tissues: TissueSet) -> Flags:
    """(N,) flags of the tiles of the classes that a model pools, or of all if it names none."""
    wanted = [tissues.index(code) for code in pooled_tissue or tissues.codes]
    return np.isin(probabilities.argmax(axis=1), wanted)


@torch.inference_mode()
def run_ensemble(model: Model, features: Floats, *, with_evidence: bool = True) -> EnsembleOutput:
    """Score the (N, width) features of the pooled tiles with every fold."""
    chunks = torch.from_numpy(features).split(_CHUNK_TILES)

    # Folds that share an adapter run it once.
    @functools.lru_cache(maxsize=1)
    def adapted(adapter: Adapter) -> torch.Tensor:
        return torch.cat([adapter(chunk) for chunk in chunks])

    outputs, drops = [], []
    for adapter, fold in zip(model.adapters, model.folds, strict=True):
        outputs.append(fold(adapted(adapter)[None]))
        if with_evidence and len(features) > 1:
            drops.append(fold.logit_drops(adapted(adapter)))
    logits = np.stack([output.logits[0].double().numpy() for output in outputs])
    attention = np.mean([output.attention[0].double().numpy() for output in outputs], axis=0)
    known = [drop.numpy() for drop in drops if drop is not None]
    evidence = None
    if known:
        evidence = (expit(logits)[:, None] - expit(logits[:, None] - np.stack(known))).mean(axis=0)
    return EnsembleOutput(expit(logits), attention / attention.sum(), evidence)

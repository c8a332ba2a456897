"""What every method's network provides. MIL is multiple-instance learning: one label a bag."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Pooled(NamedTuple):
    """For B bags of N tiles: (B, tasks) `logits`, and (B, N) `attention` that sums to 1 a bag."""

    logits: Tensor
    attention: Tensor


def weighted_sum(attention: Tensor, values: Tensor) -> Tensor:
    """(B, N) weights and (B, N, D) values to (B, D)."""
    return (attention[:, None] @ values)[:, 0]


def masked_bce(logits: Tensor, labels: Tensor) -> Tensor:
    """Eq. 11, averaged over bags: unweighted cross-entropy of each task whose label is not NaN."""
    losses = nn.functional.binary_cross_entropy_with_logits(
        logits, labels.nan_to_num(), reduction="none"
    )
    return (losses * ~labels.isnan()).sum(-1).mean()


def without_each(scores: Tensor, values: Tensor) -> Tensor:
    """(N, D): row i is the softmax(`scores`)-weighted sum of `values` with tile i taken out."""
    attention, values = scores.double().softmax(0), values.double()
    pooled = (attention @ values - attention[:, None] * values) / (1 - attention[:, None])
    # The subtraction loses every digit where one tile holds all the attention, so redo that one.
    top = scores.argmax()
    pooled[top] = scores.double().index_fill(0, top, -torch.inf).softmax(0) @ values
    return pooled


class MilNetwork(nn.Module):
    """From (B, N, D) bags of tiles to a prediction for each bag."""

    def forward(self, tiles: Tensor) -> Pooled:
        raise NotImplementedError

    def loss(self, tiles: Tensor, labels: Tensor) -> Tensor:
        return masked_bce(self.forward(tiles).logits, labels)

    def logit_drops(self, tiles: Tensor) -> Tensor | None:
        """(N, tasks): how far each logit of one (N, D) bag falls when each tile is taken out.

        None for methods in which tiles act on one another, where this has no closed form.
        """
        return None


def head_drops(head: nn.Module, scores: Tensor, values: Tensor) -> Tensor:
    """`logit_drops` of attention pooling followed by `head`, in double precision.

    One tile in ten thousand moves a logit by less than single precision can show.
    """
    whole = scores.double().softmax(0) @ values.double()
    pooled = torch.cat([whole[None], without_each(scores, values)])
    # A copy, since another thread may be scoring with this very head.
    logits: Tensor = copy.deepcopy(head).double()(pooled)
    return logits[:1] - logits[1:]

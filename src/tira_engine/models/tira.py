"""Stage 2 of TIRA: biology guides the attention, and morphology alone is pooled (Eq. 9, 10)."""

import torch
from torch import Tensor, nn

from tira_engine.models.adapter import BIOLOGY_WIDTH
from tira_engine.models.mil import MilNetwork, Pooled, head_drops, weighted_sum

STREAM_WIDTH = 256


class TiraNetwork(MilNetwork):
    """Takes each tile's residual r followed by its biology vector q, as the adapter gives them."""

    def __init__(self, width: int, tasks: int, *, biology: bool = True) -> None:
        super().__init__()
        self.width = width
        self.morphology = nn.Linear(width, STREAM_WIDTH)
        self.biology = nn.Linear(BIOLOGY_WIDTH, STREAM_WIDTH) if biology else None
        self.attention = nn.Linear((2 if biology else 1) * STREAM_WIDTH, STREAM_WIDTH)
        self.score = nn.Linear(STREAM_WIDTH, 1, bias=False)
        # Each row of the last layer is one task's head.
        self.head = nn.Sequential(
            nn.Linear(STREAM_WIDTH, STREAM_WIDTH),
            nn.ReLU(),
            nn.Dropout(0.25),
            nn.Linear(STREAM_WIDTH, tasks),
        )

    def _scores(self, tiles: Tensor) -> Tensor:
        """Each tile's attention score before the softmax (Eq. 9).

        The stream projection and the attention layer are both linear, so their weights can be
        multiplied first. That is cheaper for a large bag, and `multi_dot` picks the cheaper order.
        """
        layers = [layer for layer in (self.morphology, self.biology) if layer is not None]
        inputs = tiles.flatten(0, -2).split([layer.in_features for layer in layers], -1)
        mixers = self.attention.weight.split(STREAM_WIDTH, -1)
        hidden: Tensor = self.attention(torch.cat([layer.bias for layer in layers]))
        for rows, layer, mixer in zip(inputs, layers, mixers, strict=True):
            weights = (part.T.to(rows.dtype) for part in (layer.weight, mixer))
            hidden = hidden + torch.linalg.multi_dot([rows, *weights])
        scores: Tensor = self.score(hidden.tanh())
        return scores.view(tiles.shape[:-1]).float()

    def forward(self, tiles: Tensor) -> Pooled:
        attention = self._scores(tiles).softmax(-1)
        # The weights sum to 1, so pooling can come before the morphology projection.
        pooled = self.morphology(weighted_sum(attention, tiles)[:, : self.width])
        return Pooled(self.head(pooled), attention)

    def logit_drops(self, tiles: Tensor) -> Tensor:
        return head_drops(self.head, self._scores(tiles), self.morphology(tiles[:, : self.width]))


class Abmil(TiraNetwork):
    """The matched baseline: the same network without the biology stream, so it takes r alone."""

    def __init__(self, width: int, tasks: int) -> None:
        super().__init__(width, tasks, biology=False)

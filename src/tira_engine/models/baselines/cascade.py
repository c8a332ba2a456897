"""A cascade in the style of CasNet (Wang et al., 2025). This is our reading of its abstract.

A first attention model rates the tiles, and a second one predicts from the best quarter. No layer
size here is the authors', so its results cannot be compared with the paper's CasNet-FM rows.
"""

import torch
from torch import Tensor, nn

from tira_engine.models.baselines.gated import GatedAttention
from tira_engine.models.mil import MilNetwork, Pooled, masked_bce, weighted_sum

_WIDTH = 256
_FEWEST_KEPT = 16


class Stage(nn.Module):
    def __init__(self, tasks: int) -> None:
        super().__init__()
        self.attention = GatedAttention(_WIDTH, 128, dropout=0)
        self.head = nn.Linear(_WIDTH, tasks)

    def forward(self, embedded: Tensor) -> Pooled:
        attention = self.attention(embedded).softmax(-1)
        return Pooled(self.head(weighted_sum(attention, embedded)), attention)


class Cascade(MilNetwork):
    def __init__(self, width: int, tasks: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(width, _WIDTH), nn.ReLU(), nn.Dropout(0.25))
        self.first, self.second = Stage(tasks), Stage(tasks)

    def _stages(self, tiles: Tensor) -> tuple[Pooled, Pooled]:
        embedded, count = self.embed(tiles), tiles.shape[1]
        first = self.first(embedded)
        with torch.no_grad():
            # Each tile's Grad-CAM importance, which has this closed form under a linear head.
            importance = first.attention * (embedded @ self.first.head.weight.T).abs().amax(-1)
        kept = importance.topk(max(count // 4, min(count, _FEWEST_KEPT))).indices
        second = self.second(embedded.take_along_dim(kept[..., None], 1))
        attention = torch.zeros_like(first.attention).scatter(1, kept, second.attention)
        return first, Pooled(second.logits, attention)

    def forward(self, tiles: Tensor) -> Pooled:
        return self._stages(tiles)[1]

    def loss(self, tiles: Tensor, labels: Tensor) -> Tensor:
        first, second = self._stages(tiles)
        return masked_bce(first.logits, labels) + masked_bce(second.logits, labels)

"""CLAM-SB (Lu et al., 2021), with shared attention and instance classifiers for each task."""

import torch
from torch import Tensor, nn

from tira_engine.models.baselines.gated import GatedAttention
from tira_engine.models.mil import MilNetwork, Pooled, head_drops, masked_bce, weighted_sum

_WIDTH = 512
_PSEUDO_LABELLED = 8
_BAG_SHARE = 0.7


class Clam(MilNetwork):
    def __init__(self, width: int, tasks: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(width, _WIDTH), nn.ReLU(), nn.Dropout(0.25))
        self.attention = GatedAttention(_WIDTH, 256, dropout=0.25)
        self.head = nn.Linear(_WIDTH, tasks)
        # For each task, one two-way classifier for its negative bags and one for its positive.
        self.instance = nn.ModuleList(nn.Linear(_WIDTH, 2) for _ in range(2 * tasks))

    def forward(self, tiles: Tensor) -> Pooled:
        return self._pool(self.embed(tiles))

    def _pool(self, embedded: Tensor) -> Pooled:
        attention = self.attention(embedded).softmax(-1)
        return Pooled(self.head(weighted_sum(attention, embedded)), attention)

    def loss(self, tiles: Tensor, labels: Tensor) -> Tensor:
        embedded = self.embed(tiles)
        pooled = self._pool(embedded)
        bags = zip(embedded, pooled.attention, labels, strict=True)
        instance = torch.stack([self.instance_loss(*bag) for bag in bags]).mean()
        return _BAG_SHARE * masked_bce(pooled.logits, labels) + (1 - _BAG_SHARE) * instance

    def instance_loss(self, embedded: Tensor, attention: Tensor, labels: Tensor) -> Tensor:
        """CLAM's smooth SVM loss on one bag: most attended tiles count as 1, and the least as 0."""
        count = min(_PSEUDO_LABELLED, len(embedded) // 2)
        if not count:
            return embedded.new_zeros(())
        order = attention.argsort()
        chosen = embedded[torch.cat([order[:count], order[-count:]])]
        sign = torch.arange(2 * count, device=chosen.device) // count * 2 - 1
        known = [(task, int(label)) for task, label in enumerate(labels) if not label.isnan()]
        logits = torch.stack([self.instance[2 * task + label](chosen) for task, label in known])
        return nn.functional.softplus(1 - sign * (logits[..., 1] - logits[..., 0])).mean()

    def logit_drops(self, tiles: Tensor) -> Tensor:
        embedded = self.embed(tiles)
        return head_drops(self.head, self.attention(embedded), embedded)

"""ILRA (Xiang and Zhang, 2023): tiles attend to one another through a learned low-rank matrix."""

import torch
from torch import Tensor, nn

from tira_engine.models.mil import MilNetwork, Pooled

_WIDTH, _HEADS, _RANK = 256, 8, 64


class Block(nn.Module):
    """Attention from one set of vectors to another. If `gated`, the queries gate the output."""

    def __init__(self, query_width: int, other_width: int, *, gated: bool) -> None:
        super().__init__()
        self.query = nn.Linear(query_width, _WIDTH)
        self.key, self.value = nn.Linear(other_width, _WIDTH), nn.Linear(other_width, _WIDTH)
        self.attention = nn.MultiheadAttention(_WIDTH, _HEADS, batch_first=True)
        self.first_norm, self.second_norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.feed = nn.Linear(_WIDTH, _WIDTH)
        self.gate = nn.Sequential(nn.Linear(query_width, _WIDTH), nn.SiLU()) if gated else None

    def forward(self, queries: Tensor, others: Tensor) -> tuple[Tensor, Tensor | None]:
        """The new queries and, from the ungated block alone, its weights averaged over heads."""
        query = self.query(queries)
        attended, weights = self.attention(
            query, self.key(others), self.value(others), need_weights=self.gate is None
        )
        out = self.first_norm(query + attended)
        out = self.second_norm(out + self.feed(out).relu())
        return (out if self.gate is None else out * self.gate(queries)), weights


def _learned(rows: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, rows, _WIDTH)))


class LowRankLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.latent = _learned(_RANK)
        self.inward = Block(_WIDTH, width, gated=True)
        self.outward = Block(width, _WIDTH, gated=True)

    def forward(self, tiles: Tensor) -> Tensor:
        summary, _ = self.inward(self.latent.expand(len(tiles), -1, -1), tiles)
        new_tiles: Tensor = self.outward(tiles, summary)[0]
        return new_tiles


class Ilra(MilNetwork):
    def __init__(self, width: int, tasks: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(LowRankLayer(width), LowRankLayer(_WIDTH))
        self.seed = _learned(1)
        self.pool = Block(_WIDTH, _WIDTH, gated=False)
        self.head = nn.Linear(_WIDTH, tasks)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_normal_(module.weight)

    def forward(self, tiles: Tensor) -> Pooled:
        pooled, weights = self.pool(self.seed.expand(len(tiles), -1, -1), self.layers(tiles))
        return Pooled(self.head(pooled[:, 0]), weights[:, 0])

"""The gated attention score that CLAM and the cascade share."""

from torch import Tensor, nn


class GatedAttention(nn.Module):
    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.value = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Dropout(dropout))
        self.gate = nn.Sequential(nn.Linear(width, hidden), nn.Sigmoid(), nn.Dropout(dropout))
        self.score = nn.Linear(hidden, 1)

    def forward(self, tiles: Tensor) -> Tensor:
        """(..., N, width) tiles to (..., N) scores, before the softmax."""
        scores: Tensor = self.score(self.value(tiles) * self.gate(tiles))
        return scores[..., 0]

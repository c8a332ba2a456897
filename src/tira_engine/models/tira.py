"""Stage 2 of TIRA: biology guides the attention, and morphology alone is pooled (Eq. 9, 10)."""

import torch
from torch import Tensor, nn

from tira_engine.models.adapter import BIOLOGY_WIDTH
from tira_engine.models.mil import MilNetwork, Pooled, head_drops, weighted_sum
from tira_engine.tasks import TASKS

STREAM_WIDTH = 256


class TiraNetwork(MilNetwork):
    """Takes the adapter's [r; q]. Without `biology` it takes r alone, and is the matched ABMIL."""

    def __init__(self, width: int, *, biology: bool = True) -> None:
        super().__init__()
        self.width = width
        self.morphology = nn.Linear(width, STREAM_WIDTH)
        self.biology = nn.Linear(BIOLOGY_WIDTH, STREAM_WIDTH) if biology else None
        self.attention = nn.Linear((2 if biology else 1) * STREAM_WIDTH, STREAM_WIDTH)
        self.score = nn.Linear(STREAM_WIDTH, 1, bias=False)
        # The last layer's two rows are the separate MSI and TMB heads.
        self.head = nn.Sequential(
            nn.Linear(STREAM_WIDTH, STREAM_WIDTH),
            nn.ReLU(),
            nn.Dropout(0.25),
            nn.Linear(STREAM_WIDTH, len(TASKS)),
        )

    def _scores_and_morphology(self, tiles: Tensor) -> tuple[Tensor, Tensor]:
        streams = [self.morphology(tiles[..., : self.width])]
        if self.biology is not None:
            streams.append(self.biology(tiles[..., self.width :]))
        return self.score(self.attention(torch.cat(streams, -1)).tanh())[..., 0], streams[0]

    def forward(self, tiles: Tensor) -> Pooled:
        scores, morphology = self._scores_and_morphology(tiles)
        attention = scores.softmax(-1)
        return Pooled(self.head(weighted_sum(attention, morphology)), attention)

    def logit_drops(self, tiles: Tensor) -> Tensor:
        return head_drops(self.head, *self._scores_and_morphology(tiles))

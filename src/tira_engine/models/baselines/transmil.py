"""TransMIL (Shao et al., 2021): two layers of Nystrom attention around a positional convolution.

Its grid comes from the order of the tiles, so bags must be in reading order.
"""

import math

import torch
from torch import Tensor, nn

from tira_engine.models.mil import MilNetwork, Pooled

_WIDTH, _HEADS, _LANDMARKS = 512, 8, 256


def pseudo_inverse(matrix: Tensor, copies: Tensor) -> Tensor:
    """Six steps of the Nystromformer's iteration, on (B, heads, L, L) rows that sum to 1.

    Row and column i each stand for `copies[i]` identical ones, and the column holds their sum.
    """
    transposed = (matrix / copies).mT * copies
    inverse = transposed / transposed.sum(-1).amax((1, 2))[:, None, None, None]
    eye = torch.eye(matrix.shape[-1], device=matrix.device)
    for _ in range(6):
        product = matrix @ inverse
        inverse = inverse @ (13 * eye - product @ (15 * eye - product @ (7 * eye - product))) / 4
    return inverse


class NystromLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.qkv = nn.Linear(_WIDTH, 3 * _WIDTH, bias=False)
        self.smooth = nn.Conv2d(_HEADS, _HEADS, (33, 1), padding=(16, 0), groups=_HEADS, bias=False)
        self.out = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.Dropout(0.1))

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """New (B, T, width) tokens, and the (B, T) attention that the first token pays.

        The original pads the tokens in front with zeros, up to a multiple of 256. Landmarks that
        hold only padding are equal, so we compute one and weight it by their number. That gives
        the same result, and is much faster on a small bag.
        """
        run = math.ceil(tokens.shape[1] / _LANDMARKS)
        blanks, rest = divmod(run * _LANDMARKS - tokens.shape[1], run)
        padding = min(blanks, 1) * run + rest
        padded = nn.functional.pad(self.norm(tokens), (0, 0, padding, 0))
        q, k, v = self.qkv(padded).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        q = q * q.shape[-1] ** -0.5
        q_marks, k_marks = (part.unflatten(2, (-1, run)).mean(3) for part in (q, k))
        copies = torch.ones(q_marks.shape[2], device=tokens.device)
        copies[0] = max(blanks, 1)
        to_marks = (q[:, :, padding:] @ k_marks.mT + copies.log()).softmax(-1)
        with torch.autocast(tokens.device.type, enabled=False):
            scores = q_marks.float() @ k_marks.float().mT
            between = pseudo_inverse((scores + copies.log()).softmax(-1), copies)
        from_marks = (q_marks @ k.mT + copies.log().repeat_interleave(run)).softmax(-1)
        mixed = to_marks @ (between @ (from_marks @ v)) + self.smooth(v)[:, :, padding:]
        paid = (to_marks[:, :, :1] @ between @ from_marks)[:, :, 0, padding:].mean(1)
        return tokens + self.out(mixed.transpose(1, 2).flatten(2)), paid.float()


class TransMil(MilNetwork):
    def __init__(self, width: int, tasks: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(width, _WIDTH), nn.ReLU())
        self.token = nn.Parameter(torch.randn(1, 1, _WIDTH))
        self.first, self.second = NystromLayer(), NystromLayer()
        self.ppeg = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, side, padding=side // 2, groups=_WIDTH) for side in (7, 5, 3)
        )
        self.head = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, tasks))

    def forward(self, tiles: Tensor) -> Pooled:
        bags, count = tiles.shape[:2]
        side = math.isqrt(count - 1) + 1
        # The square is filled up with copies of the first tiles.
        source = torch.arange(side * side, device=tiles.device) % count
        tokens = torch.cat([self.token.expand(bags, -1, -1), self.embed(tiles)[:, source]], 1)
        tokens, _ = self.first(tokens)
        grid = tokens[:, 1:].mT.unflatten(2, (side, side))
        grid = sum((convolution(grid) for convolution in self.ppeg), grid)
        tokens, paid = self.second(torch.cat([tokens[:, :1], grid.flatten(2).mT], 1))
        # The approximation can go below zero.
        weights = paid.new_zeros(bags, count).index_add(1, source, paid[:, 1:]).clamp(min=1e-12)
        return Pooled(self.head(tokens[:, 0]), weights / weights.sum(-1, keepdim=True))

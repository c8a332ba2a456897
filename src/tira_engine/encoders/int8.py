"""A linear layer in 8-bit integers, through the oneDNN kernels that come with torch."""

import functools
import math

import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

# Activations are stored unsigned, around this zero. oneDNN's kernel for signed ones is very slow.
_ZERO = 128
# One short of the range, which a division in bfloat16 could otherwise round past.
_ACTIVATION_STEPS, _WEIGHT_STEPS = 126, 127
_MIXED_CHANNELS = 32


def _multiply(whole: Tensor, packed: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    zeros = torch.zeros(len(scales), dtype=torch.int64)
    product: Tensor = torch.ops.onednn.qlinear_pointwise(
        *(whole, 1.0, _ZERO, packed, scales, zeros), *(None, 1.0, 0, dtype, "none", [], "")
    )
    return product


@functools.cache
def _pairs_saturate() -> bool:
    """Whether this processor sums neighboring products in 16 bits, as those without VNNI do.

    The kernel is tried on the worst case, since the processor's flags do not say which one runs.
    """
    weights = torch.full((64, 64), _WEIGHT_STEPS, dtype=torch.int8)
    inputs = torch.full((64, 64), 255, dtype=torch.uint8)
    packed = torch.ops.onednn.qlinear_prepack(weights, None)
    product = _multiply(inputs, packed, torch.ones(64), torch.float32)
    return bool((product != 64 * _WEIGHT_STEPS * (255 - _ZERO)).any())


def _largest(weight: Tensor) -> Tensor:
    """For each output, the largest value that has to fit in 8 bits."""
    largest = weight.abs().amax(1)
    if _pairs_saturate():
        # If each pair's sum fits too, its products fit in 16 bits. That is finer than 7 bits each.
        pairs = nn.functional.pad(weight, (0, weight.shape[1] % 2)).unflatten(1, (-1, 2))
        largest = torch.maximum(largest, pairs.sum(2).abs().amax(1))
    return largest.clamp(min=1e-12)


class Int8Linear(nn.Module):
    """An 8-bit linear layer. Each output has its own weight scale, and each token its own scale.

    Plain rounding changes several in a hundred tissue classes, so two things come first, neither
    of which needs calibration. A tile's mean token goes through the exact layer, since its error
    would not average out in pooling. And a Hadamard matrix spreads the few huge channels of a
    transformer over their neighbors, so that they do not take up the whole range.
    """

    def __init__(self, exact: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.exact = exact
        size = math.gcd(exact.in_features, _MIXED_CHANNELS)
        mixing = torch.tensor(hadamard(size), dtype=torch.float32)
        self.mixing = mixing.to(dtype)
        weight = (exact.weight.reshape(-1, size) @ (mixing / size)).view_as(exact.weight)
        self.scales = _largest(weight) / _WEIGHT_STEPS
        whole = weight.div_(self.scales[:, None]).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(whole, None)

    def forward(self, tokens: Tensor) -> Tensor:
        dtype = self.mixing.dtype
        rows = tokens.reshape(len(tokens), -1, tokens.shape[-1])
        mean = rows.mean(1, keepdim=True)
        rows = ((rows - mean).to(dtype).reshape(-1, len(self.mixing)) @ self.mixing).view_as(rows)
        largest = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True))
        scale = largest.clamp_(min=1e-12) / _ACTIVATION_STEPS
        whole = rows.div_(scale).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(_ZERO)
        out = _multiply(whole, self.packed, self.scales, dtype)
        with torch.autocast("cpu", enabled=False):
            shared = self.exact(mean.float()).to(dtype)
        return torch.addcmul(shared, out, scale, out=out).view(*tokens.shape[:-1], -1)

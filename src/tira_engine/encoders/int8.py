"""Linear layers in 8-bit integers, through the oneDNN kernels that come with torch."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn

# Activations are stored unsigned, around this zero. oneDNN's kernel for signed ones is very slow.
_ZERO = 128
# One short of the range, which a division in bfloat16 could otherwise round past.
_ACTIVATION_STEPS = 126


class Int8Linear(nn.Module):
    """Each output has its own weight scale, and each token its own input scale, found as it comes.

    A few channels of a transformer are far larger than the rest, and would take up the whole range.
    So part of each channel's size, as seen in the `example` rows, is moved into the weights, as in
    SmoothQuant. What rounding the weights adds to the example's mean is taken off again.
    """

    def __init__(self, linear: nn.Linear, example: Tensor, dtype: torch.dtype, steps: int) -> None:
        super().__init__()
        shares = example / example.abs().amax(1, keepdim=True).clamp(min=1e-12)
        usual, reach = (part.norm(dim=0).clamp(min=1e-4) for part in (shares, linear.weight))
        self.shrink = (reach / usual).sqrt().to(dtype)
        weight = linear.weight / self.shrink.float()
        self.scales = weight.abs().amax(1).clamp(min=1e-12) / steps
        whole = weight.div_(self.scales[:, None]).round_()
        self.packed = torch.ops.onednn.qlinear_prepack(whole.to(torch.int8), None)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        mean = example.mean(0)
        self.offsets = (linear(mean) - self.scales * (whole @ (mean * self.shrink))).to(dtype)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.reshape(-1, tokens.shape[-1]) * self.shrink
        scale = rows.abs().amax(-1, keepdim=True).clamp_(min=1e-12) / _ACTIVATION_STEPS
        whole = rows.div_(scale).round_().to(torch.int8).view(torch.uint8).bitwise_xor_(_ZERO)
        out = torch.ops.onednn.qlinear_pointwise(
            *(whole, 1.0, _ZERO, self.packed, self.scales, self.zeros),
            *(None, 1.0, 0, tokens.dtype, "none", [], ""),
        )
        return torch.addcmul(self.offsets, out, scale, out=out).view(*tokens.shape[:-1], -1)


@cache
def _weight_steps() -> int:
    """Processors without VNNI add pairs of products in 16 bits, so their weights get 7 bits."""
    linear = nn.Linear(64, 64, bias=False, device="meta")
    linear.weight = nn.Parameter(torch.ones(64, 64), requires_grad=False)
    total = Int8Linear(linear, torch.eye(64), torch.float32, 127)(torch.ones(64, 64))
    return 127 if torch.allclose(total, torch.tensor(64.0), rtol=0.01) else 63


def quantize(trunk: nn.Module, exact: nn.Module, run_example: Callable[[], object]) -> None:
    """Swap the linear layers of `trunk`, a copy of `exact` in any precision, for integer ones."""

    def swap(name: str, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        source, rows = exact.get_submodule(name), inputs[0].reshape(-1, inputs[0].shape[-1])
        assert isinstance(source, nn.Linear)
        trunk.set_submodule(name, Int8Linear(source, rows.float(), rows.dtype, _weight_steps()))

    for name, layer in trunk.named_modules():
        if type(layer) is nn.Linear:
            layer.register_forward_pre_hook(partial(swap, name))
    run_example()

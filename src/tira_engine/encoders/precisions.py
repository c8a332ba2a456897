"""Faster forms of a network. Each is made from the exact one, so an encoder is written once."""

import copy

import torch
from timm.layers.attention import Attention
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from tira_engine.core.devices import has_fast_bf16
from tira_engine.encoders.int8 import Int8Linear
from tira_engine.encoders.network import TileNetwork

EXACT = "fp32"
_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_USUAL_ROWS = 512


def candidates(device: torch.device) -> list[str]:
    """The precisions worth trying, the most accurate first."""
    halves = ["bf16"] if has_fast_bf16(device) else []
    if device.type != "cpu":
        return ["fp16", *halves]
    # Elsewhere, oneDNN falls back on kernels so slow that even a trial would take minutes.
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return [*halves, "int8"] if is_x86 else []


class _PackedLinear(nn.Module):
    """A bfloat16 linear layer whose weights are laid out for oneDNN once, not for each batch."""

    def __init__(self, exact: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(exact.weight.bfloat16(), _USUAL_ROWS)
        self.offsets = None if exact.bias is None else exact.bias.detach().bfloat16()

    def forward(self, tokens: Tensor) -> Tensor:
        out: Tensor = torch.ops.mkldnn._linear_pointwise(
            tokens.bfloat16(), self.packed, self.offsets, "none", [], ""
        )
        return out


class _Unrounded(nn.Module):
    """Keeps the patch embedding in fp32. It costs little, and rounding it loses a lot."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast(pixels.device.type, enabled=False):
            patches: Tensor = self.inner(pixels)
        return patches


class _CenteredKeys(nn.Module):
    """Subtracts the mean key. Attention stays the same, but its scores round better when small."""

    def forward(self, keys: Tensor) -> Tensor:
        return keys - keys.mean(-2, keepdim=True)


@torch.no_grad()
def at_precision(exact: TileNetwork, precision: str, device: torch.device) -> TileNetwork:
    """A copy of the network whose matrix products run in this precision.

    Norms, the residual stream and the pooling stay in fp32.
    """
    if precision == EXACT:
        return exact
    half = (
        torch.bfloat16 if precision == "int8" and has_fast_bf16(device) else _HALVES.get(precision)
    )
    network = copy.deepcopy(exact, {id(weight): weight for weight in exact.parameters()})
    network.autocast_to, trunk = half, network.trunk
    for name, layer in list(trunk.named_modules()):
        if type(layer) is nn.Linear and precision == "int8":
            trunk.set_submodule(name, Int8Linear(layer, half or torch.float32))
        elif type(layer) is nn.Linear and device.type == "cpu" and half == torch.bfloat16:
            trunk.set_submodule(name, _PackedLinear(layer))
        elif type(layer) is nn.Linear:
            # Converted once here. Autocast would convert the weights again for each batch.
            layer.weight = nn.Parameter(layer.weight.to(half), requires_grad=False)
        elif type(layer) is Attention and half is not None and device.type == "cpu":
            # On a CPU, torch's fused attention is slower in bfloat16 than two plain products.
            vars(layer)["fused_attn"] = False
            layer.k_norm = nn.Sequential(layer.k_norm, _CenteredKeys())
    if type(trunk) is VisionTransformer:
        trunk.set_submodule("patch_embed", _Unrounded(trunk.patch_embed))
    return network

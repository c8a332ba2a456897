"""Faster copies of a network. Each is made from the exact one, so an encoder is written once."""

import copy

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from tira_engine.devices import has_fast_bf16
from tira_engine.encoders.augment import EOSIN, HEMATOXYLIN
from tira_engine.encoders.int8 import quantize
from tira_engine.encoders.network import TileNetwork

EXACT = "fp32"
_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def candidates(device: torch.device) -> list[str]:
    """The precisions worth trying, the likeliest winner first."""
    halves = ["bf16"] if has_fast_bf16(device) else []
    if device.type != "cpu":
        return ["fp16", *halves]
    # Elsewhere, oneDNN falls back on integer kernels so slow that even a trial would take minutes.
    return (
        ["int8", *halves] if torch.backends.cpu.get_cpu_capability().startswith("AVX") else halves
    )


@torch.no_grad()
def at_precision(exact: TileNetwork, precision: str, device: torch.device) -> TileNetwork:
    if precision == EXACT:
        return exact
    # What lies between the integer layers runs in the best floating point that there is.
    dtype = _HALVES.get(precision, torch.bfloat16 if has_fast_bf16(device) else torch.float32)
    converted = {
        id(weight): nn.Parameter(weight.to(dtype), requires_grad=False)
        for weight in exact.trunk.parameters()
    }
    network = copy.deepcopy(exact, converted)
    converted.clear()
    network.trunk.to(dtype)
    if device.type == "cpu" and dtype == torch.bfloat16:
        for layer in network.trunk.modules():
            if hasattr(layer, "fused_attn"):
                # On a CPU, torch's fused attention is slower in bfloat16 than two plain products.
                layer.fused_attn = False
    if precision == "int8":
        quantize(network.trunk, exact.trunk, lambda: network(_example_tile(exact.input_px)))
    return network


def _example_tile(side_px: int) -> Tensor:
    """Stained noise. Were a real tile used, features would depend on which slide came first."""
    noise = np.random.default_rng(0).standard_normal((side_px, side_px, 2))
    layers = (sigma * ndimage.gaussian_filter(noise, sigma, axes=(0, 1)) for sigma in (1, 3, 9))
    amounts = np.sum(list(layers), axis=0).clip(-0.4, None) + 0.4
    rgb = 245 * np.exp(-amounts @ np.stack([HEMATOXYLIN, EOSIN]))
    return torch.from_numpy(rgb.astype(np.uint8))[None]

"""An encoder as one torch module, from 8-bit tiles to pooled features."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from tira_engine.encoders.registry import EncoderSpec, Pooling

_TIMM_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}
# Each takes the class token (B, D) and the patch tokens (B, T, D).
_POOLINGS: dict[Pooling, Callable[[Tensor, Tensor], Tensor]] = {
    "class": lambda token, _: token,
    "patch mean and sd": lambda _, patches: _mean_and_sd(patches),
}


def _mean_and_sd(patches: Tensor) -> Tensor:
    mean = patches.mean(1, keepdim=True)
    return torch.cat([mean[:, 0], (patches - mean).square().mean(1).sqrt()], 1)


class TileNetwork(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, trunk: Any) -> None:
        super().__init__()
        self.trunk = trunk
        self.pool = _POOLINGS[spec.pooling]
        self.register_buffer("mean", 255 * torch.tensor(spec.mean)[:, None, None])
        self.register_buffer("std", 255 * torch.tensor(spec.std)[:, None, None])

    def forward(self, tiles: Tensor) -> Tensor:
        """(B, H, W, 3) uint8 to (B, width) float32, whatever the precision of the trunk."""
        pixels = (tiles.permute(0, 3, 1, 2) - self.mean) / self.std
        tokens = self.trunk.forward_features(pixels.to(self.trunk.pos_embed.dtype)).float()
        return self.pool(tokens[:, 0], tokens[:, self.trunk.num_prefix_tokens :])


def load_network(spec: EncoderSpec, weight_file: Path) -> TileNetwork:
    with torch.device("meta"):
        trunk: Any = timm.create_model(
            spec.architecture, img_size=spec.input_px, num_classes=0, **spec.arguments
        )
    weights = _from_transformers(load_file(weight_file))
    weights["pos_embed"] = _resampled(weights["pos_embed"], trunk.patch_embed.grid_size)
    # A truncated encoder leaves the later blocks of the file unused.
    trunk.load_state_dict({key: weights[key] for key in trunk.state_dict()}, assign=True)
    return TileNetwork(spec, trunk).eval()


def _from_transformers(saved: dict[str, Tensor]) -> dict[str, Tensor]:
    weights = {}
    for key, tensor in saved.items():
        for theirs, ours in _TIMM_NAMES.items():
            key = key.replace(theirs, ours)
        weights[key] = tensor
    for key in [key for key in weights if ".query." in key]:
        parts = [weights.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        weights[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return weights


def _resampled(positions: Tensor, grid_size: tuple[int, int]) -> Tensor:
    """The position table at our input size. Unlike timm, the makers do not antialias."""
    side = math.isqrt(positions.shape[1] - 1)
    table = positions[:, 1:].reshape(1, side, side, -1).permute(0, 3, 1, 2)
    table = nn.functional.interpolate(table, grid_size, mode="bicubic")
    return torch.cat([positions[:, :1], table.flatten(2).transpose(1, 2)], dim=1)

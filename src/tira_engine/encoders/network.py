"""An encoder as one torch module, from 8-bit tiles to pooled features."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers.mlp import SwiGLUPacked
from torch import Tensor, nn

from tira_engine.encoders.checkpoint import read_checkpoint
from tira_engine.encoders.registry import EncoderSpec


class AttentionPooler(nn.Module):
    """CONCH's one learned query over all tokens, before its projection and its scaling to length 1.

    These norms have torch's epsilon, 1e-5, and not the trunk's.
    """

    def __init__(self, token_width: int, width: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(1, width))
        self.ln_q, self.ln_k = nn.LayerNorm(width), nn.LayerNorm(token_width)
        self.attn = nn.MultiheadAttention(
            width, 8, kdim=token_width, vdim=token_width, batch_first=True
        )
        self.ln_out = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        query, keys = self.ln_q(self.query).expand(len(tokens), 1, -1), self.ln_k(tokens)
        pooled: Tensor = self.ln_out(self.attn(query, keys, keys, need_weights=False)[0])
        return pooled[:, 0]


class TileNetwork(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec) -> None:
        super().__init__()
        self.pooling = spec.pooling
        self.autocast_to: torch.dtype | None = None
        self.trunk = _trunk(spec)
        if spec.pooling == "attention pooler":
            self.pool = AttentionPooler(self.trunk.embed_dim, spec.width)
        for name, values in (("mean", spec.mean), ("std", spec.std)):
            scaled = 255 * torch.tensor(values, device="cpu")[:, None, None]
            self.register_buffer(name, scaled, persistent=False)

    def forward(self, tiles: Tensor) -> Tensor:
        """(B, H, W, 3) uint8 to (B, width) float32, whatever the precision of the trunk."""
        pixels = (tiles.permute(0, 3, 1, 2) - self.mean) / self.std
        run = self.trunk if self.pooling == "model output" else self.trunk.forward_features
        with (
            torch.autocast(tiles.device.type, self.autocast_to)
            if self.autocast_to
            else nullcontext()
        ):
            output: Tensor = run(pixels)
        return output.float() if self.pooling == "model output" else self._pooled(output.float())

    def _pooled(self, tokens: Tensor) -> Tensor:
        if self.pooling == "class":
            return tokens[:, 0]
        if self.pooling == "attention pooler":
            return self.pool.forward(tokens)
        # Register tokens lie between the class token and the patches, and describe no place.
        patches = tokens[:, self.trunk.num_prefix_tokens :]
        mean = patches.mean(1)
        if self.pooling == "class and patch mean":
            return torch.cat([tokens[:, 0], mean], 1)
        return torch.cat([mean, (patches - mean[:, None]).square().mean(1).sqrt()], 1)


def _trunk(spec: EncoderSpec) -> Any:
    arguments = dict(spec.arguments)
    if spec.pooling != "model output":
        arguments["img_size"] = spec.input_px
    if spec.has_swiglu:
        # Without the second, the gate would be a GELU, and the weights would load all the same.
        arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    return timm.models.model_entrypoint(spec.architecture)(num_classes=0, **arguments)


def load_network(spec: EncoderSpec, weight_file: Path) -> TileNetwork:
    # Filling a billion weights at random is slow, but other timm models compute buffers as built.
    with torch.device("cpu" if spec.pooling == "model output" else "meta"):
        network = TileNetwork(spec)
    network.load_state_dict(read_checkpoint(spec, weight_file, network.state_dict()), assign=True)
    return network.eval().requires_grad_(False)

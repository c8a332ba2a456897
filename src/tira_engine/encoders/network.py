"""An encoder as one torch module, from 8-bit pixels to pooled features."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers.mlp import SwiGLUPacked
from torch import Tensor, nn

from tira_engine.encoders.balance import balanced
from tira_engine.encoders.checkpoint import read_checkpoint
from tira_engine.encoders.registry import EncoderSpec


class AttentionPooler(nn.Module):
    """CONCH's pooling: one learned query attends to all tokens. Its projection is not applied.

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
        self.pooling, self.tiles_across = spec.pooling, spec.tiles_across
        self.balances_color = spec.balances_color
        self.autocast_to: torch.dtype | None = None
        self.trunk = _trunk(spec)
        if spec.pooling == "attention pooler":
            self.pool = AttentionPooler(self.trunk.embed_dim, spec.width)
        for name, values in (("mean", spec.mean), ("std", spec.std)):
            scaled = 255 * torch.tensor(values, device="cpu")[:, None, None]
            self.register_buffer(name, scaled, persistent=False)

    def forward(self, fields: Tensor) -> Tensor:
        """(B, H, W, 3) uint8 to float32 features, whatever the precision of the trunk.

        Each of the B rows holds the features of its field's tiles, one after another.
        """
        pixels = fields.permute(0, 3, 1, 2).float()
        pixels = ((balanced(pixels) if self.balances_color else pixels) - self.mean) / self.std
        with (
            torch.autocast(fields.device.type, self.autocast_to)
            if self.autocast_to
            else nullcontext()
        ):
            output = self._trunk_output(pixels)
        return self._pooled(output.float())

    def _trunk_output(self, pixels: Tensor) -> Tensor:
        output: Tensor
        if self.pooling == "model output":
            output = self.trunk(pixels)
        elif self.pooling == "tile mean and sd at two depths":
            last = len(self.trunk.blocks) - 1
            depths = self.trunk.forward_intermediates(
                pixels, [last - 2, last], norm=True, output_fmt="NLC", intermediates_only=True
            )
            output = torch.stack(depths, dim=2)
        else:
            output = self.trunk.forward_features(pixels)
        return output

    def _pooled(self, tokens: Tensor) -> Tensor:
        if self.pooling == "model output":
            return tokens
        if self.pooling == "tile mean and sd at two depths":
            return _by_tile(tokens, self.tiles_across)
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


def _by_tile(patches: Tensor, across: int) -> Tensor:
    """The mean and sd of each tile's own tokens, from (B, patches, depths, channels)."""
    side = math.isqrt(patches.shape[1]) // across
    tiles = patches.unflatten(1, (across, side, across, side))
    mean = tiles.mean((2, 4))
    sd = (tiles - mean[:, :, None, :, None]).square().mean((2, 4)).sqrt()
    return torch.cat([mean, sd], -1).flatten(1)


def _trunk(spec: EncoderSpec) -> Any:
    arguments = dict(spec.arguments)
    if spec.pooling != "model output":
        arguments["img_size"] = spec.input_px
    if spec.has_swiglu:
        # Without `act_layer` the gate would be a GELU, and the weights would load all the same.
        arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    return timm.models.model_entrypoint(spec.architecture)(num_classes=0, **arguments)


def load_network(spec: EncoderSpec, weight_file: Path) -> TileNetwork:
    # On the meta device no time goes into random weights. But any timm model that a user names may
    # compute buffers as it is built, and so needs a real device.
    with torch.device("cpu" if spec.pooling == "model output" else "meta"):
        network = TileNetwork(spec)
    network.load_state_dict(read_checkpoint(spec, weight_file, network.state_dict()), assign=True)
    return network.eval().requires_grad_(False)

"""Weight files as their makers publish them, renamed to the keys of our networks."""

import math
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from tira_engine.encoders.registry import EncoderSpec
from tira_engine.encoders.weights import wrong_file

Weights = dict[str, Tensor]

# transformers' DINOv2 and ViT. Each name is replaced in turn, so the longer ones come first.
_TIMM_NAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "mlp.weights_in": "mlp.fc1",
    "mlp.weights_out": "mlp.fc2",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
}
_CONCH_NAMES = {
    "visual.trunk.": "trunk.",
    "visual.attn_pool_contrast.": "pool.",
    "visual.ln_contrast.": "pool.ln_out.",
}
# What a file may hold beside the encoder: the parts that pretraining or a classifier used.
_UNUSED = re.compile(r"trunk\.(embeddings\.)?(mask_token|pooler|head|fc\.|classifier)")


def read_checkpoint(spec: EncoderSpec, path: Path, wanted: Mapping[str, Tensor]) -> Weights:
    """The file's tensors under the keys of `wanted`. A file that does not fit them is refused."""
    try:
        weights = _renamed(spec, _tensors(path), wanted)
    except (
        *(SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError),
        *(LookupError, AttributeError),
    ) as error:
        raise wrong_file(spec, path, "it is damaged, cut short, or holds no weights") from error
    if misfit := _misfit(spec, weights, wanted):
        raise wrong_file(spec, path, misfit)
    return {key: weights[key].to(blank.dtype) for key, blank in wanted.items()}


def _tensors(path: Path) -> Weights:
    if path.suffix == ".safetensors":
        return load_file(path)
    saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    return {key.removeprefix("module."): t for key, t in saved.get("state_dict", saved).items()}


def _renamed(spec: EncoderSpec, saved: Weights, wanted: Mapping[str, Tensor]) -> Weights:
    if spec.pooling == "attention pooler":
        return {
            ours + key.removeprefix(theirs): tensor
            for theirs, ours in _CONCH_NAMES.items()
            for key, tensor in saved.items()
            if key.startswith(theirs)
        }
    if "embeddings.cls_token" in saved:
        saved = _from_transformers(saved)
        saved["pos_embed"] = _resampled(saved["pos_embed"], wanted["trunk.pos_embed"].shape[1])
    return {f"trunk.{key}": tensor for key, tensor in saved.items()}


def _misfit(spec: EncoderSpec, weights: Weights, wanted: Mapping[str, Tensor]) -> str | None:
    if "pool.to_q.weight" in weights:
        return "it holds CONCH v1.5, which is another model"
    for key, blank in wanted.items():
        if key not in weights:
            return f"it has no tensor for {key}"
        if weights[key].shape != blank.shape:
            return f"its {key} is {tuple(weights[key].shape)}, not {tuple(blank.shape)}"
    # A truncated encoder leaves blocks unused, but its file is known by its hash.
    extra = [key for key in weights if key not in wanted and not _UNUSED.match(key)]
    return f"it has more tensors, such as {extra[0]}" if extra and not spec.weights.sha256 else None


def _from_transformers(saved: Weights) -> Weights:
    weights = {}
    for key, tensor in saved.items():
        for theirs, ours in _TIMM_NAMES.items():
            key = key.replace(theirs, ours)
        weights[key] = tensor
    for key in [key for key in weights if ".query." in key]:
        parts = [weights.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        weights[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return weights


def _resampled(positions: Tensor, rows: int) -> Tensor:
    """The position table at our input size. Unlike timm, the makers do not antialias."""
    side = math.isqrt(positions.shape[1] - 1)
    table = positions[:, 1:].float().reshape(1, side, side, -1).permute(0, 3, 1, 2)
    table = nn.functional.interpolate(table, math.isqrt(rows), mode="bicubic")
    return torch.cat([positions[:, :1], table.flatten(2).transpose(1, 2)], dim=1)

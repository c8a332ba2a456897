"""The encoders that can be asked for by name. One frozen record each; nothing here loads torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tira_engine.encoders.recipe import BALANCED, DEFAULT_TILE_UM, Recipe

Pooling = Literal[
    "class",
    "class and patch mean",
    "patch mean and sd",
    "tile mean and sd at two depths",
    "attention pooler",
    "model output",
]
Rgb = tuple[float, float, float]


@dataclass(frozen=True)
class WeightFile:
    """A file on the Hugging Face hub. If its `sha256` is not known, its shapes are checked."""

    repo: str
    revision: str
    filename: str
    sha256: str | None = None
    other_names: tuple[str, ...] = ()

    @property
    def page(self) -> str:
        return f"https://huggingface.co/{self.repo}"


@dataclass(frozen=True)
class EncoderSpec:
    """One encoder: its weights, its network, and how pixels are prepared for it.

    `arguments` go to timm. The preparation is listed here because timm's own settings are wrong
    for a model that is built by its architecture's name.

    The network takes a field of `input_px` a side, which holds `tiles_across` tiles each way.
    `width` is that of one tile's features. A scan may be `max_upsampling` times too coarse.
    """

    name: str
    licence: str
    weights: WeightFile
    architecture: str
    arguments: Mapping[str, Any] = field(hash=False)
    pooling: Pooling
    width: int
    input_px: int = 224
    mean: Rgb = (0.485, 0.456, 0.406)
    std: Rgb = (0.229, 0.224, 0.225)
    resize: str = "bicubic"
    has_swiglu: bool = False
    is_gated: bool = False
    tile_um: float = DEFAULT_TILE_UM
    tiles_across: int = 1
    balances_color: bool = False
    max_upsampling: float = 2.4
    # The hash of the user's own file, once it has been found, where `weights` has none.
    found_sha256: str = ""

    @property
    def recipe(self) -> Recipe:
        revision = f"sha256:{self.found_sha256}" if self.found_sha256 else self.weights.revision
        tile_px = self.input_px // self.tiles_across
        recipe = Recipe(self.name, revision, self.pooling, self.width, self.tile_um, tile_px)
        return replace(recipe, color=BALANCED) if self.balances_color else recipe


_DINOV2_SMALL = EncoderSpec(
    name="dinov2-small",
    licence="Apache-2.0",
    weights=WeightFile(
        "facebook/dinov2-small",
        "ed25f3a31f01632728cabb09d1542f84ab7b0056",
        "model.safetensors",
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    ),
    architecture="vit_small_patch14_dinov2",
    arguments={},
    pooling="class",
    width=384,
)

# The last blocks specialise in the objects of photographs; texture is read better before them.
_DINOV2_SMALL_B8 = replace(
    _DINOV2_SMALL,
    name="dinov2-small-b8",
    arguments={"depth": 8},
    pooling="patch mean and sd",
    width=768,
)

# At 1 um/px, one pass covers four tiles, and each tile's tokens see the three beside it.
_DINOV2_SMALL_FIELDS = replace(
    _DINOV2_SMALL_B8,
    name="dinov2-small-fields",
    pooling="tile mean and sd at two depths",
    width=1536,
    tiles_across=2,
    balances_color=True,
    max_upsampling=1.5,
)

_PICKLED, _SAFETENSORS = "pytorch_model.bin", "model.safetensors"
_NO_DERIVATIVES = "CC BY-NC-ND 4.0, which also covers its features and models trained on them"
_HALF: Rgb = (0.5, 0.5, 0.5)

_UNI2 = EncoderSpec(
    name="uni2",
    licence=_NO_DERIVATIVES,
    weights=WeightFile("MahmoodLab/UNI2-h", "d517a8dd47902dd7c308b3c36f63bce47e7b9a43", _PICKLED),
    architecture="vit_giant_patch14_224",
    arguments={
        "embed_dim": 1536,
        "depth": 24,
        "num_heads": 24,
        "mlp_ratio": 2.66667 * 2,
        "init_values": 1e-5,
        "reg_tokens": 8,
        "no_embed_class": True,
    },
    pooling="class",
    width=1536,
    resize="bilinear",
    has_swiglu=True,
    is_gated=True,
)

_CONCH = EncoderSpec(
    name="conch",
    licence=_NO_DERIVATIVES,
    weights=WeightFile("MahmoodLab/CONCH", "main", _PICKLED),
    architecture="vit_base_patch16_224",
    arguments={},
    pooling="attention pooler",
    width=512,
    input_px=448,
    mean=(0.48145466, 0.4578275, 0.40821073),
    std=(0.26862954, 0.26130258, 0.27577711),
    is_gated=True,
)

_VIRCHOW2 = EncoderSpec(
    name="virchow2",
    licence=f"{_NO_DERIVATIVES}; no diagnostic use of any kind",
    weights=WeightFile(
        "paige-ai/Virchow2",
        "3158645804b69e3f3bc4439d4116edddf0840a72",
        _PICKLED,
        other_names=(_SAFETENSORS,),
    ),
    architecture="vit_huge_patch14_224",
    arguments={"mlp_ratio": 5.3375, "init_values": 1e-5, "reg_tokens": 4, "global_pool": ""},
    pooling="class and patch mean",
    width=2560,
    has_swiglu=True,
    is_gated=True,
)

_MIDNIGHT = EncoderSpec(
    name="midnight",
    licence="MIT",
    weights=WeightFile("kaiko-ai/midnight", "main", _SAFETENSORS),
    architecture="vit_giant_patch14_dinov2",
    arguments={},
    pooling="class and patch mean",
    width=3072,
    mean=_HALF,
    std=_HALF,
    resize="bilinear",
    has_swiglu=True,
)

_KAIKO = EncoderSpec(
    name="kaiko-vits16",
    licence="Kaiko's non-commercial, share-alike licence",
    weights=WeightFile(
        "1aurent/vit_small_patch16_224.kaiko_ai_towards_large_pathology_fms",
        "main",
        _SAFETENSORS,
        other_names=(_PICKLED, "vits16.pth"),
    ),
    architecture="vit_small_patch16_224",
    arguments={},
    pooling="class",
    width=384,
    mean=_HALF,
    std=_HALF,
    resize="bilinear",
)

_PHIKON = EncoderSpec(
    name="phikon",
    licence="Owkin's non-commercial licence",
    weights=WeightFile("owkin/phikon", "main", _SAFETENSORS),
    architecture="vit_base_patch16_224",
    arguments={},
    pooling="class",
    width=768,
    resize="bilinear",
)

_H_OPTIMUS_0 = EncoderSpec(
    name="h-optimus-0",
    licence="Apache-2.0",
    weights=WeightFile("bioptimus/H-optimus-0", "main", _PICKLED),
    architecture="vit_giant_patch14_reg4_dinov2",
    arguments={"init_values": 1e-5},
    pooling="class",
    width=1536,
    mean=(0.707223, 0.578729, 0.703617),
    std=(0.211883, 0.230117, 0.177517),
    resize="bilinear",
    has_swiglu=True,
    is_gated=True,
)

ENCODERS = {
    spec.name: spec
    for spec in (
        *(_DINOV2_SMALL, _DINOV2_SMALL_B8, _DINOV2_SMALL_FIELDS, _UNI2, _CONCH, _VIRCHOW2),
        *(_MIDNIGHT, _KAIKO, _PHIKON, _H_OPTIMUS_0),
    )
}
DEFAULT_ENCODER = _DINOV2_SMALL_FIELDS.name
TIMM_PREFIX = "timm:"


def tiles_across(recipe: Recipe) -> int:
    """How many tiles each way were embedded together. Other tools embed one at a time."""
    return ENCODERS[recipe.encoder].tiles_across if recipe.encoder in ENCODERS else 1

"""The encoders that can be asked for by name. One frozen record each; nothing here loads torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from tira_engine.encoders.recipe import Recipe
from tira_engine.errors import TiraError

Pooling = Literal["class", "patch mean and sd"]
Rgb = tuple[float, float, float]


@dataclass(frozen=True)
class WeightFile:
    repo: str
    revision: str
    filename: str
    sha256: str


@dataclass(frozen=True, eq=False)
class EncoderSpec:
    name: str
    licence: str
    weights: WeightFile
    architecture: str
    arguments: Mapping[str, Any]
    pooling: Pooling
    width: int
    input_px: int = 224
    mean: Rgb = (0.485, 0.456, 0.406)
    std: Rgb = (0.229, 0.224, 0.225)

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            self.name, self.weights.revision, self.pooling, self.width, input_px=self.input_px
        )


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

ENCODERS = {spec.name: spec for spec in (_DINOV2_SMALL, _DINOV2_SMALL_B8)}
DEFAULT_ENCODER = _DINOV2_SMALL_B8.name


def find_encoder(name: str) -> EncoderSpec:
    if name not in ENCODERS:
        raise TiraError(f"There is no encoder '{name}'. Choose one of: {', '.join(ENCODERS)}.")
    return ENCODERS[name]

"""Piecing a recipe together from what another tool's file records and what the user states."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tira_engine.encoders.recipe import UNKNOWN, Recipe
from tira_engine.encoders.registry import ENCODERS, TIMM_PREFIX
from tira_engine.errors import TiraError, UnstatedRecipeError

PARTS = ("encoder", "tile_um", "input_px", "pooling", "color")
# What other tools and people call our encoders.
_ENCODER_NAMES = {
    **dict.fromkeys(("uni_v2", "uni2-h", "mahmood-uni2"), "uni2"),
    **dict.fromkeys(("conch_v1", "mahmood-conch"), "conch"),
    "hoptimus0": "h-optimus-0",
    "midnight12k": "midnight",
}


@dataclass(frozen=True)
class StatedRecipe:
    """As much of a recipe as is known. With `layouts`, it speaks for those kinds of file alone."""

    encoder: str | None = None
    tile_um: float | None = None
    input_px: int | None = None
    pooling: str | None = None
    color: str | None = None
    layouts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.encoder and not self.encoder.startswith(TIMM_PREFIX):
            name = self.encoder.lower()
            object.__setattr__(self, "encoder", _ENCODER_NAMES.get(name, name))
        if self.tile_um is not None and not 0 < self.tile_um < math.inf:
            raise TiraError(f"A tile's side must be a number of microns, not {self.tile_um:g}.")

    @classmethod
    def of(cls, recipe: Recipe, layouts: tuple[str, ...] = ()) -> "StatedRecipe":
        return cls(**{part: getattr(recipe, part) for part in PARTS}, layouts=layouts)

    def parts(self) -> dict[str, Any]:
        return {part: value for part in PARTS if (value := getattr(self, part)) is not None}

    def require_agreement(self, recorded: "StatedRecipe", name: str) -> None:
        """A statement fills gaps. It never overrules what a file says of itself."""
        ours, theirs = self.parts(), recorded.parts()
        for part in ours.keys() & theirs.keys():
            if ours[part] != theirs[part]:
                raise TiraError(
                    f"{name} records that its {part} is {theirs[part]!r}, not {ours[part]!r}."
                )


def complete_recipe(
    recorded: StatedRecipe, stated: StatedRecipe, width: int, layout: str, name: str
) -> Recipe:
    """The recipe of a file. What neither says is the encoder's default, if it is one of ours."""
    if stated.layouts and layout not in stated.layouts:
        stated = StatedRecipe()
    stated.require_agreement(recorded, name)
    known = stated.parts() | recorded.parts()
    if missing := [part for part in PARTS[:2] if part not in known]:
        raise UnstatedRecipeError(name, layout, missing)
    spec = ENCODERS.get(known["encoder"])
    if spec is None:
        return replace(Recipe("", UNKNOWN, UNKNOWN, width, input_px=0), **known)
    if width != spec.width and known.get("pooling", spec.pooling) == spec.pooling:
        raise TiraError(
            f"The features of {name} are {width} wide, but those of {spec.name} are {spec.width}. "
            "They are another encoder's, or were pooled another way, which --pooling can state."
        )
    return replace(spec.recipe, revision=UNKNOWN, width=width, **known)

"""Piecing a recipe together from what another tool's file records and what the user states."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tira_engine.core.errors import TiraError, UnstatedRecipeError
from tira_engine.encoders.recipe import UNKNOWN, Recipe
from tira_engine.encoders.registry import ENCODERS, TIMM_PREFIX
from tira_engine.encoders.spellings import our_name

PARTS = ("encoder", "tile_um", "input_px", "pooling", "color")


@dataclass(frozen=True)
class Feeding:
    """How a tool hands tiles to an encoder, which matters if the encoder takes larger ones.

    Its tiles are `side_px` wide (0 if unknown), as its file records or else as is its default.
    It either `enlarges` them, or runs the network at their size. Neither gives our features.
    """

    side_px: int = 0
    enlarges: bool = False
    is_recorded: bool = False


CLAM_FEEDING, STAMP_FEEDING = Feeding(224), Feeding(224, enlarges=True)
# By layout, for models that were trained before we told these apart.
_USUAL_FEEDING = {"CLAM": CLAM_FEEDING, ".pt": CLAM_FEEDING, "STAMP": STAMP_FEEDING}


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
            object.__setattr__(self, "encoder", our_name(self.encoder) or self.encoder.lower())
        if self.tile_um is not None and not 0 < self.tile_um < math.inf:
            raise TiraError(f"A tile's side must be a number of microns, not {self.tile_um:g}.")

    @classmethod
    def of(cls, recipe: Recipe, layouts: tuple[str, ...] = ()) -> "StatedRecipe":
        return cls(**{part: getattr(recipe, part) for part in PARTS}, layouts=layouts)

    @classmethod
    def confirming(cls, recipe: Recipe) -> "StatedRecipe":
        """A plain yes to a recipe. Few know what size their tool feeds, so that is left open."""
        stated = cls.of(recipe)
        return replace(stated, input_px=None) if stated.encoder in ENCODERS else stated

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
    recorded: StatedRecipe,
    stated: StatedRecipe,
    width: int,
    layout: str,
    feeding: Feeding,
    name: str,
) -> Recipe:
    """The recipe of a file. What neither says is the tool's default, or else the encoder's."""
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
            "They are another encoder's, or were pooled another way, which must then be stated."
        )
    usual = replace(spec.recipe, revision=UNKNOWN, width=width)
    if feeding.is_recorded and feeding.side_px < usual.input_px:
        stated.require_agreement(StatedRecipe(input_px=feeding.side_px), name)
    return _as_fed(usual, known, feeding)


def _as_fed(usual: Recipe, known: dict[str, Any], feeding: Feeding) -> Recipe:
    """The encoder's usual recipe, but for what is known, and for a tool's smaller tiles."""
    if not 0 < feeding.side_px < usual.input_px:
        return replace(usual, **known)
    recipe = replace(replace(usual, input_px=feeding.side_px), **known)
    is_enlarged = feeding.enlarges and recipe.input_px < usual.input_px
    return replace(recipe, enlarged_to_px=usual.input_px if is_enlarged else 0)


def as_read_today(recipe: Recipe, layouts: tuple[str, ...]) -> Recipe:
    """The recipe of a model that was trained up to 0.4.0 on other tools' files of these layouts.

    Some names of our encoders were not known then, and every tool was taken to feed an encoder
    as we do. Put right, the model goes on scoring such files, and refuses features made our way.
    """
    stated = StatedRecipe.of(recipe)
    spec = ENCODERS.get(stated.encoder or "")
    if spec is None:
        return recipe
    known = {part: value for part, value in stated.parts().items() if value not in (0, UNKNOWN)}
    if recipe.input_px == spec.recipe.input_px:
        del known["input_px"]
    feedings = {_USUAL_FEEDING.get(layout, Feeding()) for layout in layouts}
    usual = replace(spec.recipe, revision=recipe.revision, width=recipe.width)
    return _as_fed(usual, known, feedings.pop() if len(feedings) == 1 else Feeding())

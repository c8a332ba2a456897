"""Piecing a recipe together from what another tool's file records and what the user states."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tira_engine.core.errors import TiraError, UnstatedRecipeError
from tira_engine.core.notes import Note
from tira_engine.encoders.recipe import UNKNOWN, Recipe
from tira_engine.encoders.registry import ENCODERS, TIMM_PREFIX
from tira_engine.encoders.spellings import our_name

PARTS = ("encoder", "tile_um", "input_px", "pooling", "color")


@dataclass(frozen=True)
class Feeding:
    """How a tool hands tiles to an encoder, which matters if the encoder takes larger ones.

    Its tiles are `side_px` wide, or 0 if that is unknown. `is_recorded` says whether the file
    records that, or it is only the tool's default. The tool either `enlarges` them, or runs the
    network at their size. Either way, the features differ from ours.
    """

    side_px: int = 0
    enlarges: bool = False
    is_recorded: bool = False


CLAM_FEEDING, STAMP_FEEDING = Feeding(224), Feeding(224, enlarges=True)
# By layout, for models that were trained before we told these apart.
_USUAL_FEEDING = {"CLAM": CLAM_FEEDING, ".pt": CLAM_FEEDING, "STAMP": STAMP_FEEDING}


@dataclass(frozen=True)
class StatedRecipe:
    """What you know of how another tool made its features, where its files do not record that.

    It fills gaps and never overrules a file. What is left as None is the tool's default.

    Attributes:
        encoder: The encoder's name, in any tool's spelling.
        tile_um: The side of a tile, in microns. 256 px at 20x are 128.
        input_px: The side of a tile as the encoder got it, in pixels.
        pooling: How the network's tokens became one vector, such as "class".
        color: The stain normalization, such as "macenko".
        layouts: If any are given, it applies only to these tools' files, such as "CLAM".
    """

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
            text = f"A tile's side must be a number of microns, not {self.tile_um:g}."
            raise TiraError(Note("bad_option", text, option="tile_um"))

    @classmethod
    def of(cls, recipe: Recipe, layouts: tuple[str, ...] = ()) -> "StatedRecipe":
        return cls(**{part: getattr(recipe, part) for part in PARTS}, layouts=layouts)

    @classmethod
    def confirming(cls, recipe: Recipe) -> "StatedRecipe":
        """What a user states by confirming a recipe. `input_px` is left open, since few know it."""
        stated = cls.of(recipe)
        return replace(stated, input_px=None) if stated.encoder in ENCODERS else stated

    def parts(self) -> dict[str, Any]:
        return {part: value for part in PARTS if (value := getattr(self, part)) is not None}

    def require_agreement(self, recorded: "StatedRecipe", name: str) -> None:
        """Refuse a statement that contradicts what the file called `name` records."""
        ours, theirs = self.parts(), recorded.parts()
        for part in ours.keys() & theirs.keys():
            if ours[part] != theirs[part]:
                text = f"{name} records that its {part} is {theirs[part]!r}, not {ours[part]!r}."
                raise TiraError(
                    Note("other_recipe", text, part=part, recorded=theirs[part], stated=ours[part])
                )


def complete_recipe(
    recorded: StatedRecipe,
    stated: StatedRecipe,
    width: int,
    layout: str,
    feeding: Feeding,
    name: str,
) -> Recipe:
    """A file's whole recipe, from what it records and what the user states.

    A part that neither gives is the tool's default, or else the encoder's.
    """
    if stated.layouts and layout not in stated.layouts:
        stated = StatedRecipe()
    stated.require_agreement(recorded, name)
    known = stated.parts() | recorded.parts()
    if missing := [part for part in PARTS[:2] if part not in known]:
        raise UnstatedRecipeError(name, layout, missing)
    spec = ENCODERS.get(known["encoder"])
    if spec is None:
        return replace(Recipe("", UNKNOWN, UNKNOWN, width, input_px=0), **known)
    if known.get("pooling", spec.pooling) == spec.pooling:
        spec.recipe.require_width(width, name)
    usual = replace(spec.recipe, revision=UNKNOWN, width=width)
    if feeding.is_recorded and feeding.side_px < usual.input_px:
        stated.require_agreement(StatedRecipe(input_px=feeding.side_px), name)
    return _as_fed(usual, known, feeding)


def _as_fed(usual: Recipe, known: dict[str, Any], feeding: Feeding) -> Recipe:
    """The encoder's usual recipe, changed by what is known and by the size of the tool's tiles."""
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

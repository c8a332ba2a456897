"""The recipe: all that must be equal for two sets of features to be comparable."""

import math
from dataclasses import asdict, dataclass, field

from tira_engine.core.errors import OtherRecipeError, TiraError
from tira_engine.core.notes import Note
from tira_engine.storage.fingerprint import NOT_FINGERPRINTED

UNKNOWN = "unknown"
DEFAULT_TILE_UM = 112.0
# A 20x scan. An encoder that takes more pixels than this gives is fed enlarged tiles.
USUAL_MPP = 0.5
MAX_WIDTH = 16_384
# The `color` of pixels that are converted by the file's color profile, and then balanced.
BALANCED = "balanced by field"


@dataclass(frozen=True)
class Recipe:
    """How features were made. A model scores only features that have its own recipe.

    Attributes:
        encoder: The encoder's name.
        revision: Which copy of its weights was run. "unknown" for other tools' features.
        pooling: How the network's tokens became one vector a tile. It may be "unknown" too.
        width: How many features a tile has.
        tile_um: The side of a tile, in microns.
        input_px: The side of a tile as the encoder gets it, in pixels. 0 if it is not known.
        color: What was done to the colors before encoding.
    """

    encoder: str
    revision: str
    pooling: str
    width: int
    tile_um: float = DEFAULT_TILE_UM
    input_px: int = 224
    color: str = "as scanned"
    # The size that another tool enlarged its tiles of `input_px` to, or 0 if it did not. It follows
    # from the tool's files, so a fingerprint that covers those files has no need of it.
    enlarged_to_px: int = field(default=0, repr=False, metadata=NOT_FINGERPRINTED)

    def __post_init__(self) -> None:
        if not (0 < self.width <= MAX_WIDTH and 0 < self.tile_um < math.inf):
            raise ValueError(f"features cannot be {self.width} wide, of {self.tile_um} um tiles")

    @property
    def mpp(self) -> float:
        """Microns per pixel of the scans that the encoder is meant for."""
        return max(USUAL_MPP, self.tile_um / max(1, self.input_px))

    @property
    def follows_icc(self) -> bool:
        """Whether a file's color profile is applied before encoding. Most makers ignore it."""
        return self.color == BALANCED

    @property
    def tile_mm2(self) -> float:
        return (self.tile_um / 1000) ** 2

    def __str__(self) -> str:
        return f"{self.encoder} with {self.tile_um:g} um tiles"

    def differences(self, other: "Recipe") -> list[str]:
        """A phrase for each way in which `other` differs. None does if the two are comparable."""
        ours, theirs = asdict(self), asdict(other)
        # No other tool records which copy of the weights it ran.
        if UNKNOWN in (self.revision, other.revision):
            del ours["revision"]
        return [f"{k} is {theirs[k]!r}, not {ours[k]!r}" for k in ours if ours[k] != theirs[k]]

    def require_width(self, width: int, name: str) -> None:
        """Refuse the features called `name` unless they are as wide as this recipe's."""
        if width != self.width:
            text = (
                f"The features of {name} are {width} wide, but those of {self.encoder} are "
                f"{self.width}. They are another encoder's, or were pooled another way, which must "
                "then be stated."
            )
            raise TiraError(Note("wrong_width", text, width=width, expected=self.width))

    def require_same(self, other: "Recipe", *, of: str, needed_by: str) -> None:
        """Refuse features made another way, naming each difference."""
        if differences := self.differences(other):
            # Another encoder differs in nearly everything, which would only hide the cause.
            differences = differences[: 1 if self.encoder != other.encoder else None]
            raise OtherRecipeError(
                f"The features of {of} were not made the way {needed_by} needs: "
                f"{'; '.join(differences)}. Embed again with the encoder {self.encoder} and "
                f"{self.tile_um:g} um tiles, and use the new file."
            )

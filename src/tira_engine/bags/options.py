"""How slides and tile images become features."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tira_engine.core.errors import TiraError
from tira_engine.core.progress import OnProgress, Progress
from tira_engine.encoders.augment import Augmentation
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.encoders.weights import locate_weights
from tira_engine.slides.region import Region

if TYPE_CHECKING:
    from tira_engine.encoders.runtime import Encoder


@dataclass(frozen=True)
class EmbedOptions:
    """`mpp` overrides the file's microns per pixel; `max_tiles` takes a seeded, even sample.

    `tile_um` is the side of a tile, where no model settles it. `stated` is the recipe of feature
    files that do not record their own.
    """

    mpp: float | None = None
    max_tiles: int | None = None
    region: Region | None = None
    precision: Literal["auto", "exact"] = "auto"
    use_cache: bool = True
    encoder_dir: Path | None = None
    seed: int = 42
    augmentation: Augmentation = field(default_factory=Augmentation)
    tile_um: float | None = None
    stated: StatedRecipe | None = None

    def __post_init__(self) -> None:
        if self.region is not None and self.region.is_everything:
            object.__setattr__(self, "region", None)
        if self.max_tiles is not None and self.max_tiles < 1:
            raise TiraError(f"max_tiles must be at least 1, not {self.max_tiles}.")
        if self.precision not in ("auto", "exact"):
            raise TiraError(f"precision must be 'auto' or 'exact', not {self.precision!r}.")


def open_encoder(spec: EncoderSpec, options: EmbedOptions, on_progress: OnProgress) -> "Encoder":
    weight_file = locate_weights(spec, options.encoder_dir, on_progress)
    on_progress(Progress("Loading the encoder"))
    # timm takes seconds to import, and a slide that is already cached never needs it.
    from tira_engine.encoders.runtime import load_encoder

    return load_encoder(spec, weight_file, exact=options.precision == "exact")

"""How slides and tile images become features."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, Progress
from tira_engine.encoders.augment import Augmentation
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.encoders.weights import locate_weights
from tira_engine.slides.region import Region, read_region

if TYPE_CHECKING:
    from tira_engine.encoders.runtime import Encoder


@dataclass(frozen=True)
class EmbedOptions:
    """How an input becomes a bag. The defaults suit an ordinary slide.

    Attributes:
        mpp: Microns per pixel at level 0, in place of the value that the file records.
        max_tiles: Embed only an even sample of this many tiles.
        region: Use only the tiles whose centers lie in it. A path is read by `read_region`.
        precision: "auto" takes the fastest number format that proves faithful. "exact" is fp32.
        use_cache: Whether features are kept on disk, and taken from there the next time.
        encoder_dir: A folder with the encoder's weights, in place of a download.
        seed: Decides which tiles a sample has.
        augmentation: Random views to embed beside each tile, for training.
        tile_um: The side of a tile in microns, where no model settles it.
        stated: The recipe of feature files that do not record their own.

    Raises:
        TiraError: `max_tiles` is below 1, or `precision` is neither of the two.
    """

    mpp: float | None = None
    max_tiles: int | None = None
    region: Region | None = None
    precision: Literal["auto", "exact"] = "auto"
    use_cache: bool = True
    encoder_dir: Path | str | None = None
    seed: int = 42
    augmentation: Augmentation = field(default_factory=Augmentation)
    tile_um: float | None = None
    stated: StatedRecipe | None = None

    def __post_init__(self) -> None:
        if self.encoder_dir:
            object.__setattr__(self, "encoder_dir", Path(self.encoder_dir))
        given: object = self.region
        if isinstance(given, str | Path):
            object.__setattr__(self, "region", read_region(given))
        if self.region is not None and self.region.is_everything:
            object.__setattr__(self, "region", None)
        if self.max_tiles is not None and self.max_tiles < 1:
            text = f"max_tiles must be at least 1, not {self.max_tiles}."
            raise TiraError(Note("bad_option", text, option="max_tiles"))
        if self.precision not in ("auto", "exact"):
            text = f"precision must be 'auto' or 'exact', not {self.precision!r}."
            raise TiraError(Note("bad_option", text, option="precision"))


def open_encoder(spec: EncoderSpec, options: EmbedOptions, on_progress: OnProgress) -> "Encoder":
    weight_file = locate_weights(spec, options.encoder_dir, on_progress)
    on_progress(Progress("Loading the encoder"))
    # timm takes seconds to import, and a slide that is already cached never needs it.
    from tira_engine.encoders.runtime import load_encoder

    return load_encoder(spec, weight_file, exact=options.precision == "exact")

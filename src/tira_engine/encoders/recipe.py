"""What makes two sets of features comparable. An encoder's name or width does not."""

from dataclasses import asdict, dataclass

from tira_engine.errors import TiraError


@dataclass(frozen=True)
class Recipe:
    encoder: str
    revision: str
    pooling: str
    width: int
    tile_um: float = 112.0
    input_px: int = 224
    color: str = "as scanned"

    @property
    def mpp(self) -> float:
        """Microns per pixel of what the encoder sees."""
        return self.tile_um / self.input_px

    @property
    def tile_mm2(self) -> float:
        return (self.tile_um / 1000) ** 2

    def require_same(self, other: "Recipe", *, of: str, needed_by: str) -> None:
        """Refuse features made another way, naming each difference."""
        ours, theirs = asdict(self), asdict(other)
        differences = [
            f"{key} is {theirs[key]!r}, not {ours[key]!r}"
            for key in ours
            if ours[key] != theirs[key]
        ]
        if differences:
            raise TiraError(
                f"The features of {of} were not made the way {needed_by} needs: "
                f"{'; '.join(differences)}. Embed again with --encoder {self.encoder}."
            )

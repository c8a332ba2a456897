"""Deciding a slide's microns per pixel. A doubtful value is refused, never guessed at."""

import math
from dataclasses import dataclass

from tira_engine.errors import ResolutionError

FINEST_MPP = 0.08
COARSEST_MPP = 100.0
# Programs fill TIFF resolution tags with printers' defaults (72 to 2400 dpi), all above this.
COARSEST_TAGGED_MPP = 10.0
# A 20x objective gives about 0.5 um/px, so the product is near 10. Scanners range from 4 to 14.
_POWER_TIMES_MPP = (3.5, 16.0)


@dataclass(frozen=True)
class RecordedResolution:
    """What a file says of itself."""

    mpp_x: float
    mpp_y: float
    source: str
    objective_power: float | None = None
    coarsest_believable_mpp: float = COARSEST_MPP
    second_opinion: "RecordedResolution | None" = None


@dataclass(frozen=True)
class Resolution:
    mpp: float
    source: str


def resolve(name: str, recorded: RecordedResolution | None, mpp: float | None) -> Resolution:
    """The resolution to work at: the user's if given, otherwise the file's if believable."""
    if mpp is not None:
        if not FINEST_MPP <= mpp <= COARSEST_MPP:
            raise ResolutionError(f"{mpp:g} um/px is not a microscope's resolution.")
        return Resolution(mpp, "given by the user")
    doubt = "does not record its resolution" if recorded is None else _doubt(recorded)
    if recorded is None or doubt:
        raise ResolutionError(f"{name} {doubt}.")
    return Resolution((recorded.mpp_x + recorded.mpp_y) / 2, recorded.source)


def _doubt(recorded: RecordedResolution) -> str | None:
    mpp, power = recorded.mpp_x, recorded.objective_power
    if not FINEST_MPP <= mpp <= recorded.coarsest_believable_mpp:
        return f"claims {mpp:.4g} um/px in its {recorded.source}, which no slide scanner gives"
    if not math.isclose(mpp, recorded.mpp_y, rel_tol=0.03):
        return f"claims pixels that are not square ({mpp:.4g} by {recorded.mpp_y:.4g} um)"
    if power and not _POWER_TIMES_MPP[0] <= power * mpp <= _POWER_TIMES_MPP[1]:
        return f"claims {mpp:.4g} um/px, which contradicts its {power:g}x objective"
    # Tags that hold only a printer's default contradict nothing.
    other = recorded.second_opinion
    if other and not _doubt(other) and not math.isclose(mpp, other.mpp_x, rel_tol=0.1):
        return (
            f"claims {mpp:.4g} um/px in its {recorded.source}, which contradicts the "
            f"{other.mpp_x:.4g} in its {other.source}"
        )
    return None

"""Deciding a slide's microns per pixel. A doubtful value is refused, never guessed at."""

import math
from dataclasses import dataclass

from tira_engine.core.errors import ResolutionError

FINEST_MPP = 0.02
COARSEST_MPP = 100.0
# Programs fill TIFF resolution tags with printers' defaults (72 to 2400 dpi), all above this.
COARSEST_TAGGED_MPP = 10.0
# A finer value is more often a slip of units, unless the objective bears it out.
_FINEST_UNCONFIRMED_MPP = 0.08
# The product is about the size of the camera's own pixels in um. A scanner's is near 10, and a
# microscope camera's is often 3.45 or 2.4.
_POWER_TIMES_MPP = (2.0, 16.0)
# Two values that differ by less than this share are the same, but for rounding.
SAME_SHARE = 0.03
# No camera's pixels are this many times as long as wide, so one of the two values is wrong.
MAX_ASPECT = 8.0


@dataclass(frozen=True)
class RecordedResolution:
    """The microns per pixel that a file records, and in `source`, where in the file."""

    mpp_x: float
    mpp_y: float
    source: str
    objective_power: float | None = None
    coarsest_believable_mpp: float = COARSEST_MPP
    second_opinion: "RecordedResolution | None" = None

    @property
    def aspect(self) -> float:
        """A pixel's width over its height."""
        return self.mpp_x / self.mpp_y if self.mpp_y else 1.0

    @property
    def mpp(self) -> float:
        """The side of a square pixel. Oblong pixels are resampled to their longer side."""
        if math.isclose(self.mpp_x, self.mpp_y, rel_tol=SAME_SHARE):
            return (self.mpp_x + self.mpp_y) / 2
        return max(self.mpp_x, self.mpp_y)


@dataclass(frozen=True)
class Resolution:
    """The microns per pixel that we work at, and in `source`, where the value came from.

    `overridden_mpp` is the file's own believable value, where the user gave another.
    """

    mpp: float
    source: str
    overridden_mpp: float | None = None


def resolve(name: str, recorded: RecordedResolution | None, mpp: float | None) -> Resolution:
    """The resolution to work at: the user's if given, otherwise the file's if believable."""
    own_mpp = believable_mpp(recorded)
    if mpp is not None:
        if not FINEST_MPP <= mpp <= COARSEST_MPP:
            raise ResolutionError(f"{mpp:g} um/px is not a microscope's resolution.")
        agrees = math.isclose(mpp, own_mpp or mpp, rel_tol=SAME_SHARE)
        return Resolution(mpp, "given by the user", None if agrees else own_mpp)
    if recorded is None:
        raise ResolutionError(f"{name} does not record its resolution.")
    if own_mpp is None:
        raise ResolutionError(f"{name} {_doubt(recorded)}.")
    return Resolution(own_mpp, recorded.source)


def believable_mpp(recorded: RecordedResolution | None) -> float | None:
    return None if recorded is None or _doubt(recorded) else recorded.mpp


def _doubt(recorded: RecordedResolution) -> str | None:
    sides, power = (recorded.mpp_x, recorded.mpp_y), recorded.objective_power
    finest_mpp = FINEST_MPP if power else _FINEST_UNCONFIRMED_MPP
    for side in sides:
        if not finest_mpp <= side <= recorded.coarsest_believable_mpp:
            return f"claims {side:.4g} um/px in its {recorded.source}, which no slide scanner gives"
    if max(sides) > MAX_ASPECT * min(sides):
        return f"claims pixels of {sides[0]:.4g} by {sides[1]:.4g} um, which no slide scanner gives"
    mpp, (least, most) = recorded.mpp, _POWER_TIMES_MPP
    if power and not any(least <= power * side <= most for side in sides):
        return f"claims {mpp:.4g} um/px, which contradicts its {power:g}x objective"
    # Tags that hold only a printer's default contradict nothing.
    other = recorded.second_opinion
    if other and not _doubt(other) and not math.isclose(sides[0], other.mpp_x, rel_tol=0.1):
        return (
            f"claims {sides[0]:.4g} um/px in its {recorded.source}, which contradicts the "
            f"{other.mpp_x:.4g} in its {other.source}"
        )
    return None

"""The frozen result that the viewer, the command line and the API all get."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from tira_engine.bags.bag import Tiling
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import note_of
from tira_engine.core.notes import Note
from tira_engine.core.tasks import POSITIVE_NAMES
from tira_engine.models.card import ModelCard
from tira_engine.models.withdrawn import OLD_STARTER_ID, OLD_STARTER_NOTE
from tira_engine.prediction.sampling import SETTLED_FROM_TILES, SETTLED_WITHIN
from tira_engine.slides.region import Region


class Status(StrEnum):
    OK = "ok"
    NOT_ASSESSABLE = "not_assessable"
    FAILED = "failed"


@dataclass(frozen=True)
class ModelStamp:
    """Which model gave a result. `id` names its weights. `organs` are those it learnt from."""

    name: str
    id: str
    summary: tuple[str, ...]
    organs: tuple[str, ...] = ()

    @classmethod
    def of(cls, card: ModelCard) -> "ModelStamp":
        return cls(card.name, card.weights_id, tuple(card.summary()), card.organs)


@dataclass(frozen=True)
class Score:
    """One biomarker. `interval` is given only for a sample of the tiles.

    `rule_out` is a site's own threshold, which only a calibrated model has. `no_call` says why
    the threshold does not apply, if it does not. A call may rest on an `assumed_organ`.
    `patient_rule_out` and `patient_threshold` are the site's and the model's thresholds for a
    patient's mean, which `patients.csv` applies. Without the latter, `threshold` serves for both.
    """

    task: str
    folds: tuple[float, ...]
    threshold: float
    interval: tuple[float, float] | None = None
    rule_out: float | None = None
    no_call: str = ""
    assumed_organ: str = ""
    patient_rule_out: float | None = None
    patient_threshold: float | None = None

    def as_patients(self) -> "Score":
        """This score under the thresholds for a patient's mean."""
        threshold = self.threshold if self.patient_threshold is None else self.patient_threshold
        return replace(self, threshold=threshold, rule_out=self.patient_rule_out)

    @property
    def probability(self) -> float:
        return statistics.fmean(self.folds)

    @property
    def sd(self) -> float:
        return statistics.pstdev(self.folds)

    @property
    def folds_above(self) -> int:
        return sum(fold >= self.cut for fold in self.folds)

    @property
    def is_narrow(self) -> bool:
        ends = self.interval or ()
        return all(abs(end - self.probability) <= SETTLED_WITHIN for end in ends)

    @property
    def can_rule_out(self) -> bool:
        """A site's threshold was set on complete results, and so does not hold for a sample."""
        return self.rule_out is not None and self.interval is None

    @property
    def cut(self) -> float:
        """The threshold that the verdict rests on."""
        return self.rule_out if self.rule_out is not None and self.can_rule_out else self.threshold

    @property
    def details(self) -> str:
        folds = " ".join(f"{fold:.2f}" for fold in self.folds)
        kind = "Rule-out threshold" if self.can_rule_out else "Threshold"
        spread = (
            " Sampling interval {:.2f} to {:.2f}.".format(*self.interval) if self.interval else ""
        )
        threshold = "" if self.no_call else f"{kind} {self.cut:.2f}. "
        return f"{threshold}Folds {folds}.{spread}"

    @property
    def verdict(self) -> str:
        if self.no_call:
            return f"no call ({self.no_call})"
        return f"{self._call}, if {self.assumed_organ}" if self.assumed_organ else self._call

    @property
    def _call(self) -> str:
        name = POSITIVE_NAMES[self.task]
        if self.can_rule_out:
            return f"{name} unlikely" if self.probability < self.cut else f"{name} not ruled out"
        # A threshold for patients' means cannot rule a single slide out, but it can keep one in.
        site = self.patient_rule_out
        if site is not None and self.interval is None and self.probability >= site:
            return f"{name} not ruled out"
        if self.interval and self.interval[0] < self.threshold <= self.interval[1]:
            return "too near the threshold to say yet"
        side = "above" if self.probability >= self.threshold else "below"
        return f"{side} the model's threshold"


@dataclass(frozen=True)
class Piece:
    """A piece of tissue that lies apart from the others, and of which `pooled_mm2` was pooled.

    `center_px` is its (x, y) in level-0 pixels, where those are known. `scores` holds what it
    would score alone, by task. That is empty for an only piece, a tiny one, and in a sample.
    """

    center_px: tuple[int, int] | None
    area_mm2: float
    pooled_mm2: float
    scores: dict[str, float]


@dataclass(frozen=True, eq=False)
class TileMaps:
    """Values for each of the N tiles, None where they are not known.

    `probabilities` is (N, 9). `attention` sums to 1 and is 0 on tiles that are not `pooled`.
    `evidence` is (N, 2), for MSI and TMB: the fall in the score if that tile were taken out.
    `tumor` marks the tiles that were taken as the tumor. `described` marks those that the
    descriptors are of, where that is not all of them.
    """

    probabilities: Floats | None = None
    pooled: Flags | None = None
    attention: Floats | None = None
    interface: Flags | None = None
    evidence: Floats | None = None
    tumor: Flags | None = None
    described: Flags | None = None


@dataclass(frozen=True, eq=False)
class Prediction:
    """`scores` is empty unless the status is ok; otherwise the first note is the reason.

    `tumor_mm2` is the area that was taken as tumor, or NaN if the model cannot tell. It is a
    person's outline if `is_outlined`. `outline` holds its shapes on the level-0 plane, which
    results of 0.4.0 did not keep.
    """

    name: str
    status: Status
    model: ModelStamp
    source: str = ""
    notes: tuple[Note, ...] = ()
    scores: Mapping[str, Score] = field(default_factory=dict)
    descriptors: Mapping[str, float] = field(default_factory=dict)
    tiling: Tiling = field(default_factory=lambda: Tiling(0, 0))
    maps: TileMaps = field(default_factory=TileMaps)
    precision: str = ""
    # Whether the name is that of a patient whom the model learnt from.
    trained_on: bool = False
    tumor_mm2: float = math.nan
    is_outlined: bool = False
    organ: str = ""
    organ_assumed: bool = False
    outline: Region | None = None
    # The pieces of tissue that were pooled, those with most first. Empty without positions.
    pieces: tuple[Piece, ...] = ()

    def __post_init__(self) -> None:
        # Here, so that it marks every result of those weights, whether new or read from a file.
        if self.model.id == OLD_STARTER_ID and OLD_STARTER_NOTE not in self.notes:
            object.__setattr__(self, "notes", (*self.notes, OLD_STARTER_NOTE))

    @property
    def reason(self) -> str:
        """The code of the refusal or failure, such as 'no_tumor'. Empty if there is a score."""
        return "" if self.status == Status.OK else self.notes[0].code

    @property
    def is_partial(self) -> bool:
        return self.tiling.is_partial

    @property
    def is_settled(self) -> bool:
        """Whether the tiles not yet seen are unlikely to move any score by more than 0.05."""
        is_enough = not self.is_partial or self.tiling.count >= SETTLED_FROM_TILES
        return is_enough and bool(self.scores) and all(s.is_narrow for s in self.scores.values())


def failure(name: str, path: Path, card: ModelCard, error: Exception) -> Prediction:
    """The result that stands in a batch for an input that raised."""
    return Prediction(
        name, Status.FAILED, ModelStamp.of(card), str(path.absolute()), (note_of(error),)
    )

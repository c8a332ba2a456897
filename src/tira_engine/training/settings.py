"""What can be chosen about training. The defaults are the paper's, except for `protocol`."""

from dataclasses import dataclass, field
from typing import Literal, NoReturn

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS, task_names
from tira_engine.models.methods import METHODS as METHODS
from tira_engine.storage.fingerprint import formerly
from tira_engine.topology.names import RETAINED

# The reference that is used when none is named, if the source has such a cohort.
PAPER_REFERENCE = "READ"

ABLATIONS = ("biology-attention", "suppression", "mmd", "topology")
_CHOICES = {
    "method": METHODS,
    "split_by": ("patient", "hospital"),
    "protocol": ("strict", "paper"),
    "precision": ("auto", "exact"),
}
_LEAST = {"folds": 2, "epochs": 1, "stage1_epochs": 1, "max_tiles": 1, "bags_per_step": 1}


@dataclass(frozen=True)
class TrainSettings:
    """How to train. Every field has a default.

    Attributes:
        tasks: The labels to learn, main task first. Empty means those that the cohort was read for.
        method: "tira", or a baseline such as "abmil" or "clam".
        without: Parts of TIRA to leave out: "biology-attention", "suppression", "mmd", "topology".
        reference: The cohort that the suppressed direction is measured against: a cohort's name,
            "auto" (READ, if there is one), "random" (as many other patients as READ has),
            "random:NAME" (as many as that cohort has) or "none".
        targets: The descriptors that stage 1 learns to predict.
        pooled_tissue: Codes of the tissue classes whose tiles are scored. Empty means all tiles.
        min_tumor_mm2: The model will give no score to a slide with less tumor.
        sensitivity: Set the thresholds to catch this share of the held-out positives. None takes
            those with the best balanced accuracy.
        standardize: Give each feature zero mean and unit variance.
        steady: How strongly to damp the directions in which one patient's own tiles and views
            differ. It needs `standardize`.
        window_mm: The side of the windows that unlabelled slides are cut into, for stage 1.
        split_by: What a fold holds out whole: "patient" or "hospital".
        protocol: With "strict", a fifth of the training folds picks the epoch. With "paper", the
            held-out fold does, and stage 1 sees it too, so the results are optimistic.
        patience: Stop after this many epochs without gain. 0 trains on the whole training folds
            for all `epochs`, and keeps the last.
        max_tiles: A patient with more tiles is cut to a seeded sample of this many.
        bag_size: Draw this many of a patient's tiles afresh for each step. None takes them all.
        precision: "auto" multiplies large bags in bfloat16 where that is faster. "exact" is fp32.

    Raises:
        TiraError: If a value is unknown or out of range.
    """

    method: str = "tira"
    without: tuple[str, ...] = ()
    reference: str = "auto"
    targets: tuple[str, ...] = tuple(RETAINED)
    pooled_tissue: tuple[str, ...] = ()
    min_tumor_mm2: float = 0.25
    sensitivity: float | None = None
    seed: int = 42
    standardize: bool = False
    steady: float = 0.0

    stage1_epochs: int = 50
    stage1_learning_rate: float = 1e-3
    stage1_weight_decay: float = 1e-4
    stage1_batch: int = 32
    mmd_weight: float = 0.1
    window_mm: float = 1.7

    folds: int = 5
    split_by: Literal["patient", "hospital"] = "patient"
    protocol: Literal["strict", "paper"] = "strict"
    epochs: int = 50
    patience: int = 15
    learning_rate: float = 1e-4
    weight_decay: float = 1e-4
    max_tiles: int = 8000
    bag_size: int | None = None
    bags_per_step: int = 1
    precision: Literal["auto", "exact"] = "auto"
    tasks: tuple[str, ...] = field(default=(), metadata=formerly(()))

    @property
    def main_task(self) -> str:
        """The task that balances the folds and picks the epoch."""
        return (self.tasks or DEFAULT_TASKS)[0]

    @property
    def suppresses(self) -> bool:
        return self.method == "tira" and "suppression" not in self.without

    @property
    def stage1_targets(self) -> tuple[str, ...]:
        """The `targets`, or none if the method would not use the projector that learns them."""
        is_used = self.method == "tira" and "biology-attention" not in self.without
        return self.targets if is_used else ()

    def fits_stage1_by_fold(self, *, has_reference: bool, has_descriptors: bool) -> bool:
        """Whether each fold needs its own stage 1, so that its held-out patients play no part."""
        is_measured = has_descriptors and bool(self.stage1_targets)
        return self.protocol == "strict" and (has_reference or is_measured)

    def __post_init__(self) -> None:
        for name in ("without", "targets", "pooled_tissue"):
            if isinstance(one := getattr(self, name), str):
                object.__setattr__(self, name, (one,))
        object.__setattr__(self, "tasks", task_names(self.tasks) if self.tasks else ())
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                _refuse(name, f"There is no {name} '{value}'. Choose from {', '.join(choices)}.")
        if set(self.without) - set(ABLATIONS if self.method == "tira" else ()):
            _refuse("without", f"Only these parts of tira can be left out: {', '.join(ABLATIONS)}.")
        if self.steady < 0 or (self.steady and not self.standardize):
            _refuse("steady", "steady must be 0 or more, and needs standardize.")
        if self.sensitivity is not None and not 0.5 <= self.sensitivity < 1:
            text = f"sensitivity must be from 0.5 to below 1, not {self.sensitivity:g}."
            _refuse("sensitivity", text)
        for name, lowest in _LEAST.items():
            if getattr(self, name) < lowest:
                _refuse(name, f"{name} must be at least {lowest}, not {getattr(self, name)}.")


def _refuse(setting: str, text: str) -> NoReturn:
    raise TiraError(Note("bad_setting", text, setting=setting))

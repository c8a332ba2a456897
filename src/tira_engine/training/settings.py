"""What can be chosen about training. The defaults are the paper's, but for `protocol`."""

from dataclasses import dataclass
from typing import Literal

from tira_engine.core.errors import TiraError
from tira_engine.core.tasks import DEFAULT_TASKS
from tira_engine.core.tissue import CODES
from tira_engine.topology.names import RETAINED

# The reference that is used when none is named, if the source has such a cohort.
PAPER_REFERENCE = "READ"

METHODS = ("tira", "abmil", "clam", "transmil", "ilra", "cascade")
ABLATIONS = ("biology-attention", "suppression", "mmd", "topology")


@dataclass(frozen=True)
class TrainSettings:
    """
    `reference` is a cohort's name, "auto" (READ, if there is one), "random" (as many other patients
    as READ has; "random:NAME" matches another cohort) or "none".
    `without` names the parts of TIRA to leave out. `pooled_tissue` is empty
    to pool every tile. `bag_size` draws that many tiles a patient afresh for each step. `steady`
    is how strongly to damp the directions in which a patient's own tiles and views differ.
    `sensitivity` sets the thresholds, in place of the best balanced accuracy.

    Under the "strict" `protocol`, a fifth of the training folds picks the epoch. Under the "paper"
    one the held-out fold does, and stage 1 sees it too, so the figures are optimistic. A `patience`
    of 0 trains on the whole training folds and keeps the last epoch.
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
    tasks: tuple[str, ...] = DEFAULT_TASKS

    @property
    def suppresses(self) -> bool:
        return self.method == "tira" and "suppression" not in self.without

    @property
    def stage1_targets(self) -> tuple[str, ...]:
        """Empty where nothing would read the projector, which is then not built."""
        is_used = self.method == "tira" and "biology-attention" not in self.without
        return self.targets if is_used else ()

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise TiraError(
                f"There is no method '{self.method}'. Choose from {', '.join(METHODS)}."
            )
        if self.protocol not in ("strict", "paper"):
            raise TiraError(f"There is no protocol '{self.protocol}'. Choose strict or paper.")
        if set(self.without) - set(ABLATIONS if self.method == "tira" else ()):
            raise TiraError(f"Only these parts of tira can be left out: {', '.join(ABLATIONS)}.")
        if unknown := set(self.pooled_tissue) - set(CODES):
            raise TiraError(
                f"There is no tissue class {', '.join(sorted(unknown))}. "
                f"Choose from {', '.join(CODES)}."
            )
        if self.steady < 0 or (self.steady and not self.standardize):
            raise TiraError("steady must be 0 or more, and needs standardize.")
        if self.sensitivity is not None and not 0.5 <= self.sensitivity < 1:
            raise TiraError(f"sensitivity must be from 0.5 to below 1, not {self.sensitivity:g}.")
        least = {"folds": 2, "epochs": 1, "stage1_epochs": 1, "max_tiles": 1, "bags_per_step": 1}
        for name, lowest in least.items():
            if getattr(self, name) < lowest:
                raise TiraError(f"{name} must be at least {lowest}, not {getattr(self, name)}.")

"""`model.json` and `tissue.json`: what a model is, what it was trained on and how well it did."""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
    model_validator,
)
from pydantic_core import from_json

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.organs import known_organ
from tira_engine.core.tasks import DEFAULT_TASKS, task_named
from tira_engine.core.tissue import DEFAULT_TISSUES, TissueClass, TissueSet
from tira_engine.encoders.recipe import Recipe
from tira_engine.encoders.registry import ENCODERS
from tira_engine.encoders.statement import StatedRecipe, as_read_today
from tira_engine.models.records import FILE_SEPARATOR, find_records, is_public
from tira_engine.models.withdrawn import OLD_STARTER_ID
from tira_engine.topology.names import DESCRIPTORS

FORMAT_VERSION = 4
MODEL_FILE, TISSUE_FILE = "model.json", "tissue.json"
STARTER_DIR = Path(__file__).parent / "starter"
STARTER_NAME = "starter-2"
RESEARCH_ONLY = "For research, not for diagnosis."

Share = Annotated[float, Field(ge=0, le=1)]
Organ = Annotated[str, AfterValidator(known_organ)]
WeightName = Annotated[str, Field(pattern=r"^\w+\.safetensors$")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TissueCard(Record):
    """A tissue classifier: its training tiles by class, and the limit of what it finds familiar.

    Cells must look between `believable_shrink` times too small. A focus of tumor must reach
    `focus_confidence`. Classifiers of formats 1 and 2 have none, and every tile that they class as
    tumor counts.
    """

    tiles: dict[str, int]
    max_strangeness: float
    believable_shrink: tuple[float, float] = (0.6, 1.45)
    focus_confidence: Share | None = None
    tells_adenoma: bool = False
    classes: tuple[TissueClass, ...] = DEFAULT_TISSUES.classes

    @property
    def tissues(self) -> TissueSet:
        return TissueSet(self.classes)


class RuleOut(Record):
    """A site's own threshold: a score below it is called unlikely to be positive.

    It holds for the `unit` that it was fitted on. Up to format 3 that was a patient's mean score.
    """

    threshold: Share
    target_sensitivity: Share
    sensitivity: Share
    sensitivity_low: Share
    specificity: Share
    tests_saved: Share
    patients: int
    positives: int
    unit: Literal["slide", "patient"] = "patient"


class TaskCard(Record):
    """Out-of-fold results on the source patients, with a 95% bootstrap interval.

    `threshold` is for single slides. Where training patients had several, `patient_threshold` is
    for the mean of a patient's slides.
    """

    threshold: Share
    auroc: Share
    auroc_low: Share
    auroc_high: Share
    patients: int
    positives: int
    rule_out: RuleOut | None = None
    patient_rule_out: RuleOut | None = None
    auprc: Share | None = None
    patient_threshold: Share | None = None

    def rule_out_for(self, unit: str) -> RuleOut | None:
        """The site's threshold that was fitted on single slides, or on patients' means."""
        rules = (self.rule_out, self.patient_rule_out)
        return next((rule for rule in rules if rule and rule.unit == unit), None)


class TrainingCard(Record):
    """How a model was trained. `notes` holds, by code, what its users should know of that.

    `patients` are the training patients who are known here, and `files` the names of their feature
    files. Both come from the records beside the folder: only public barcodes are ever saved.
    """

    patients: tuple[str, ...]
    files: tuple[str, ...] = Field(default=(), exclude=True)
    cohorts: dict[str, int]
    reference: str | None
    stage1_samples: int
    settings: dict[str, Any]
    software: str
    notes: dict[str, str] = {}

    @field_serializer("patients")
    def _public_patients(self, patients: tuple[str, ...]) -> list[str]:
        return [patient for patient in patients if is_public(patient)]

    @property
    def unchecked(self) -> Note | None:
        """Says so, if a patient could be one of the training patients without our knowing."""
        unknown = sum(self.cohorts.values()) - len(self.patients)
        if unknown <= 0:
            return None
        return Note(
            "training_patients_unknown",
            f"Overlap with {unknown} of the model's training patients could not be checked, "
            "because its .records folder is not beside it.",
            patients=unknown,
        )

    @property
    def is_optimistic(self) -> bool:
        """Whether held-out folds had a say in training.

        Up to format 3, they picked the epoch, and stage 1 knew their cohorts and measurements.
        """
        if "protocol" in self.settings:
            return bool(self.settings["protocol"] == "paper")
        is_tira = self.settings.get("method") == "tira"
        is_measured = is_tira and set(self.settings.get("targets", ())) - set(DESCRIPTORS)
        return bool(self.settings.get("patience") or self.reference or is_measured)


class ForeignCard(Record):
    """The other tools' files that a model was trained on, and their `signature`."""

    layouts: tuple[str, ...]
    signature: tuple[float, ...]


class FolderCard(Record):
    """`weights` maps each weight file to its SHA-256."""

    format_version: int = FORMAT_VERSION
    recipe: Recipe
    weights: dict[WeightName, str] = {}


class TissueFolderCard(FolderCard):
    tissue: TissueCard


class ModelCard(FolderCard):
    name: str
    description: str = ""
    method: str
    folds: Annotated[int, Field(ge=1, le=100)]
    stage1_targets: tuple[str, ...]
    tissue: TissueCard | None
    pooled_tissue: tuple[str, ...]
    min_tumor_mm2: Annotated[float, Field(ge=0)]
    tasks: dict[str, TaskCard]
    training: TrainingCard
    foreign: ForeignCard | None = None
    organs: tuple[Organ, ...] = ()
    is_steady: bool = False
    stage1_by_fold: bool = False
    outputs: tuple[str, ...] = DEFAULT_TASKS

    @property
    def main_task(self) -> str:
        """The first task. It stratified the folds and picked the epoch."""
        return next(iter(self.tasks))

    @property
    def tissues(self) -> TissueSet:
        """The tissue classifier's classes, or the default ones if the model has no classifier."""
        return self.tissue.tissues if self.tissue else DEFAULT_TISSUES

    @model_validator(mode="after")
    def _with_todays_recipe(self) -> Self:
        if self.foreign and self.format_version < 4:
            object.__setattr__(self, "recipe", as_read_today(self.recipe, self.foreign.layouts))
        return self

    @property
    def statement(self) -> StatedRecipe | None:
        """The recipe stated for training, which then stands for more files of the same kind."""
        return StatedRecipe.of(self.recipe, self.foreign.layouts) if self.foreign else None

    @property
    def weights_id(self) -> str:
        """Names the weights, and so the scores: a calibrated copy has the same id."""
        return hashlib.sha256(repr(sorted(self.weights.items())).encode()).hexdigest()[:8]

    def performance(self, task: str) -> str:
        card = self.tasks[task]
        how = "cross-validated"
        if self.training.is_optimistic:
            how = "optimistic (the paper's protocol, where held-out folds guide training),"
        return (
            f"{task_named(task).label} AUROC {card.auroc:.2f} (95% CI {card.auroc_low:.2f} to "
            f"{card.auroc_high:.2f}), {how} on {card.patients} patients, "
            f"{card.positives} {task_named(task).positive}."
        )

    def summary(self) -> list[str]:
        """What the model is, in a few plain sentences."""
        pooled = ", ".join(self.pooled_tissue) or "all"
        is_withdrawn = self.weights_id == OLD_STARTER_ID
        lines = [
            "These are the weights of the old starter, which was withdrawn." * is_withdrawn,
            self.description,
            f"{self.method.upper()}, {self.folds} folds, on {self.recipe}; pools {pooled} tiles.",
            *(self.performance(task) for task in self.tasks),
            *self.training.notes.values(),
        ]
        spec = ENCODERS.get(self.recipe.encoder)
        if spec and spec.licence not in ("Apache-2.0", "MIT"):
            lines.append(f"The encoder's licence is {spec.licence}.")
        lines += _calibration(self.tasks[self.main_task])
        return [line for line in (*lines, RESEARCH_ONLY) if line]


def _calibration(task: TaskCard) -> list[str]:
    scored = {"slide": "a slide's score", "patient": "a patient's mean score"}
    lines = [
        f"Calibrated on {rule.patients} local patients ({rule.positives} MSI-H): {score} below "
        f"{rule.threshold:.3f} rules out with sensitivity {rule.sensitivity:.0%} (at least "
        f"{rule.sensitivity_low:.0%}, with 95% confidence)."
        for unit, score in scored.items()
        if (rule := task.rule_out_for(unit))
    ]
    if lines and not task.rule_out_for("slide"):
        lines.append(
            "It has no rule-out threshold for single slides. Calibrate it on a table of slides to "
            "get one."
        )
    return lines


Card = TypeVar("Card", bound=FolderCard)


def read_card(path: Path, kind: type[Card]) -> Card:
    if not path.is_file():
        raise TiraError(f"{path.parent} is not a model folder: it has no {path.name}.")
    try:
        content = from_json(path.read_text(encoding="utf-8-sig"))
        if content["format_version"] > FORMAT_VERSION:
            raise TiraError(f"{path} was written by a newer napari-tira. Upgrade to open it.")
        return kind.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise TiraError(f"{path} is damaged: {place}: {first['msg']}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise TiraError(f"{path} is damaged: {error}.") from error


def read_model_card(folder: Path | str | None = None) -> ModelCard:
    """The card of a model folder, or of the starter model. No weights are read.

    The card knows its training patients if the model's records lie beside the folder.
    """
    folder = Path(folder or STARTER_DIR)
    card = read_card(folder / MODEL_FILE, ModelCard)
    rows = find_records(folder, card.name, card.weights_id)
    if rows is None:
        return card
    files = (name for cell in rows.get("files", ()) for name in cell.split(FILE_SEPARATOR))
    known = {
        "patients": tuple(dict.fromkeys([*rows["patient"], *card.training.patients])),
        "files": tuple(filter(None, files)),
    }
    return card.model_copy(update={"training": card.training.model_copy(update=known)})

"""`model.json` and `tissue.json`: what a model is, what it was trained on and how well it did."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    field_serializer,
    model_validator,
)
from pydantic_core import from_json

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.organs import known_organ
from tira_engine.core.tasks import task_named, task_names
from tira_engine.core.tissue import DEFAULT_TISSUES, TissueSet
from tira_engine.encoders.recipe import Recipe
from tira_engine.encoders.registry import ENCODERS
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.models.card_base import Record, Share
from tira_engine.models.old_cards import FORMAT_VERSION, upgraded
from tira_engine.models.records import FILE_SEPARATOR, find_records, is_public
from tira_engine.models.tissue_card import TissueCard
from tira_engine.models.withdrawn import OLD_STARTER_ID
from tira_engine.storage.fingerprint import fingerprint

MODEL_FILE, TISSUE_FILE = "model.json", "tissue.json"
STARTER_DIR = Path(__file__).parent / "starter"
STARTER_NAME = "starter-2"
RESEARCH_ONLY = "For research, not for diagnosis."

WeightName = Annotated[str, Field(pattern=r"^\w+\.safetensors$")]


class RuleOut(Record):
    """A site's own threshold: a score below it is called unlikely to be positive.

    It holds only for the `unit` that it was fitted on: a single slide, or a patient's mean score.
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
    """One task's thresholds, and its results on the held-out folds of the training patients.

    `threshold` is for single slides. Where training patients had several, `patient_threshold` is
    for the mean of a patient's slides. `auroc_low` and `auroc_high` are a 95% bootstrap interval.
    `auprc` is the average precision, or None if it was not recorded.
    """

    threshold: Share
    auroc: Share
    auroc_low: Share
    auroc_high: Share
    auprc: Share | None = None
    patients: int
    positives: int
    rule_out: RuleOut | None = None
    patient_rule_out: RuleOut | None = None
    patient_threshold: Share | None = None

    def rule_out_for(self, unit: str) -> RuleOut | None:
        """The site's threshold that was fitted on single slides, or on patients' means."""
        rules = (self.rule_out, self.patient_rule_out)
        return next((rule for rule in rules if rule and rule.unit == unit), None)


class TrainingCard(Record):
    """How a model was trained. `notes` holds, by code, what its users should know about that.

    `patients` and `files` name the training patients and their feature files. They are read from
    the records beside the model folder, since the card itself stores only public TCGA barcodes.
    """

    patients: tuple[str, ...] = Field(repr=False)
    files: tuple[str, ...] = Field(default=(), exclude=True, repr=False)
    cohorts: dict[str, int]
    reference: str | None
    stage1_samples: int
    settings: dict[str, Any]
    software: str
    notes: dict[str, str] = Field(default_factory=dict)

    @field_serializer("patients")
    def _public_patients(self, patients: tuple[str, ...]) -> list[str]:
        return [patient for patient in patients if is_public(patient)]

    @property
    def unchecked(self) -> Note | None:
        """A warning if some training patients' ids are missing, so they cannot be recognized."""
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
        """Whether the held-out folds guided training, which makes their results look too good."""
        return self.settings.get("protocol") == "paper"


class ForeignCard(Record):
    """The layouts of other tools' files that a model was trained on, and their mean features."""

    layouts: tuple[str, ...]
    signature: tuple[float, ...] = Field(repr=False)


class FolderCard(Record):
    """What both kinds of card hold. `weights` maps each weight file to its SHA-256."""

    format_version: int = FORMAT_VERSION
    recipe: Recipe
    weights: dict[WeightName, str] = Field(default_factory=dict)


class TissueFolderCard(FolderCard):
    tissue: TissueCard


class ModelCard(FolderCard):
    """A model's description of itself, as stored in `model.json`.

    Attributes:
        tasks: The results and thresholds of each task that was learnt, by name, main task first.
        outputs: The task of each column of the networks' output. It may name a task that had too
            few labels to be learnt, and so is not in `tasks`.
        tissue: The tissue classifier's card, or None if the model has none.
        pooled_tissue: The codes of the tissue classes whose tiles are scored. Empty means all.
        min_tumor_mm2: A slide with less tumor gets no score.
        organs: Where the training tumors were from. Empty if that is not known.
    """

    name: str
    description: str = ""
    method: str
    folds: Annotated[int, Field(ge=1, le=100)]
    stage1_targets: tuple[str, ...]
    tissue: TissueCard | None
    pooled_tissue: tuple[str, ...]
    min_tumor_mm2: Annotated[float, Field(ge=0)]
    tasks: Annotated[dict[str, TaskCard], Field(min_length=1)]
    outputs: Annotated[tuple[str, ...], AfterValidator(task_names)]
    training: TrainingCard
    foreign: ForeignCard | None = None
    organs: tuple[Annotated[str, AfterValidator(known_organ)], ...] = ()
    is_steady: bool = False
    stage1_by_fold: bool = False

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.outputs[0] not in self.tasks or not set(self.tasks) <= set(self.outputs):
            raise ValueError("its tasks are not those of its outputs")
        if not set(self.pooled_tissue) <= set(self.tissues.codes):
            raise ValueError("it pools a tissue class that it does not have")
        # A tool that sorts the keys of JSON must not change which task comes first.
        ordered = {task: self.tasks[task] for task in self.outputs if task in self.tasks}
        object.__setattr__(self, "tasks", ordered)
        return self

    def __repr__(self) -> str:
        tasks = ", ".join(f"{name} (AUROC {task.auroc:.2f})" for name, task in self.tasks.items())
        return f"<ModelCard {self.name}: {self.method} for {tasks}>"

    def __str__(self) -> str:
        return "\n".join(self.summary())

    @property
    def main_task(self) -> str:
        """The first task. In training, it balanced the folds and picked the epoch."""
        return self.outputs[0]

    @property
    def tissues(self) -> TissueSet:
        """The tissue classifier's classes, or the default ones if the model has no classifier."""
        return self.tissue.tissues if self.tissue else DEFAULT_TISSUES

    @property
    def statement(self) -> StatedRecipe | None:
        """The recipe that was stated for the training files. It is assumed for files like them."""
        return StatedRecipe.of(self.recipe, self.foreign.layouts) if self.foreign else None

    @property
    def weights_id(self) -> str:
        """Eight characters that identify the weights. A calibrated copy has the same id."""
        return fingerprint(sorted(self.weights.items()))[:8]

    def performance(self, task: str) -> str:
        """One sentence on how well a task was predicted in cross-validation."""
        card, words = self.tasks[task], task_named(task)
        how = "cross-validated"
        if self.training.is_optimistic:
            how = "optimistic (the paper's protocol, where held-out folds guide training),"
        auprc = "" if card.auprc is None else f"AUPRC {card.auprc:.2f}, "
        return (
            f"{words.label} AUROC {card.auroc:.2f} (95% CI {card.auroc_low:.2f} to "
            f"{card.auroc_high:.2f}), {auprc}{how} on {card.patients} patients, "
            f"{card.positives} {words.positive}."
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
        lines += [line for task, card in self.tasks.items() for line in _calibration(task, card)]
        return [line for line in (*lines, RESEARCH_ONLY) if line]


def _calibration(task: str, card: TaskCard) -> list[str]:
    words = task_named(task)
    scored = {"slide": "a slide's score", "patient": "a patient's mean score"}
    lines = [
        f"Calibrated on {rule.patients} local patients ({rule.positives} {words.positive}): "
        f"{score} below {rule.threshold:.3f} rules out with sensitivity {rule.sensitivity:.0%} "
        f"(at least {rule.sensitivity_low:.0%}, with 95% confidence)."
        for unit, score in scored.items()
        if (rule := card.rule_out_for(unit))
    ]
    if lines and not card.rule_out_for("slide"):
        lines.append(
            "It has no rule-out threshold for single slides. Calibrate it on a table of slides to "
            "get one."
        )
    return lines


Card = TypeVar("Card", bound=FolderCard)


def read_card(path: Path, kind: type[Card]) -> Card:
    """The card in a file of any release up to this one."""
    if not path.is_file():
        text = f"{path.parent} is not a model folder: it has no {path.name}."
        raise TiraError(Note("no_model", text, folder=str(path.parent)))
    try:
        content = from_json(path.read_text(encoding="utf-8-sig"))
        if content["format_version"] <= FORMAT_VERSION:
            return kind.model_validate(upgraded(content))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "card"
        raise damaged_model(path, f"is damaged: {place}: {first['msg']}.") from error
    except (ValueError, LookupError, TypeError, TiraError) as error:
        raise damaged_model(path, f"is damaged: {str(error).rstrip('.')}.") from error
    text = f"{path} was written by a newer napari-tira. Upgrade to open it."
    raise TiraError(Note("newer_model", text, file=str(path)))


def damaged_model(path: Path, problem: str) -> TiraError:
    return TiraError(Note("damaged_model", f"{path} {problem}", file=str(path)))


def read_model_card(folder: Path | str | None = None) -> ModelCard:
    """Read a model's card, with its training patients if their records lie beside the folder.

    Args:
        folder: A model folder, or None for the starter model. No weights are read.

    Raises:
        TiraError: If there is no card, or it is damaged, or from a newer release.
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

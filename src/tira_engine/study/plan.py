"""The study file: which cohorts, encoders and methods, and which transfers between them."""

import tomllib
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from tira_engine.cohorts.label_table import LabelOptions, read_labels_for
from tira_engine.cohorts.labels import Labels
from tira_engine.core.errors import TiraError, note_of
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.training.settings import ABLATIONS, METHODS, TrainSettings

RANDOM_REFERENCE = "random-reference"
SOURCE_CV = "Source CV"
# The study sets these itself, so they cannot be given under [training].
_SET_BY_STUDY = ("method", "without", "reference", "targets", "tasks")
_LABEL_OPTIONS = [field.name for field in fields(LabelOptions)]
_TUNABLE = [field.name for field in fields(TrainSettings) if field.name not in _SET_BY_STUDY]


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context["folder"] if info.context else ".") / path.expanduser()


# A path in the study file, which is relative to that file.
Place = Annotated[Path, AfterValidator(_beside_the_file)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class EncoderPlan(Section):
    """An encoder's tissue classifier, and how it made any feature files that do not record it."""

    tile_um: float | None = None
    input_px: int | None = None
    pooling: str | None = None
    color: str | None = None
    tissue: Place | None = None

    def statement(self, name: str) -> StatedRecipe:
        return StatedRecipe(name, **self.model_dump(exclude={"tissue"}))


class CohortPlan(Section):
    """A cohort's feature files and label table.

    "{encoder}" in `features` stands for each encoder's name. `only` keeps the rows with that value
    in the table's cohort column. `columns` names the label column of any of the study's tasks.
    """

    features: Place
    labels: Place
    only: str | None = None
    cancer: str | None = None
    site: str | None = None
    patient_column: str | None = None
    msi_column: str | None = None
    msi_cutoff: float | None = None
    tmb_column: str | None = None
    cohort_column: str | None = None
    slide_table: Place | None = None
    columns: dict[str, str] = {}

    def features_of(self, encoder: str) -> Path:
        return Path(str(self.features).replace("{encoder}", encoder))


class SourcePlan(Section):
    """The cohorts that models are trained on, and the `targets` that they are tested on."""

    cohorts: Annotated[tuple[str, ...], Field(min_length=1)]
    reference: str | None = None
    targets: tuple[str, ...] = ()
    descriptors: Place | None = None
    select: Place | None = None


class ScreeningPlan(Section):
    """The cohort whose descriptors are correlated with immune genes, and the table of those."""

    cohort: str
    genes: Place


class Plan(Section):
    """A whole study file. Most tables are of its first encoder and its first source."""

    title: str = "TIRA study"
    description: str = ""
    tasks: Annotated[tuple[str, ...], Field(min_length=1)] = DEFAULT_TASKS
    methods: Annotated[tuple[str, ...], Field(min_length=1)] = METHODS
    ablations: tuple[str, ...] = (*ABLATIONS, RANDOM_REFERENCE)
    validation: tuple[Literal["nested", "hospital"], ...] = ()
    training: dict[str, Any] = {}
    encoders: Annotated[dict[str, EncoderPlan], Field(min_length=1)]
    cohorts: dict[str, CohortPlan]
    sources: Annotated[dict[str, SourcePlan], Field(min_length=1)]
    screening: ScreeningPlan | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _require_among(self.methods, METHODS, "method")
        _require_among(self.ablations, (*ABLATIONS, RANDOM_REFERENCE), "ablation")
        _require_among(self.training, _TUNABLE, "training setting")
        _require_among([self.screening.cohort] if self.screening else [], self.cohorts, "cohort")
        for cohort in self.cohorts.values():
            _require_among(
                LabelOptions(tasks=cohort.columns).task_columns(), self.task_names, "task"
            )
        for name, source in self.sources.items():
            _require_among((*source.cohorts, *source.targets), self.cohorts, "cohort")
            if source.reference is not None:
                _require_among([source.reference], source.cohorts, f"cohort in {name}")
            if both := {name, *source.cohorts} & set(source.targets):
                raise ValueError(f"{both.pop()} is both a source and a target of {name}")
        return self

    @property
    def task_names(self) -> tuple[str, ...]:
        """The tasks without their columns. The first is the main task."""
        return tuple(LabelOptions(tasks=self.tasks).task_columns())

    def labels(self, cohort: str) -> Labels:
        """Read a cohort's label table, which may lack any task but the main one."""
        plan = self.cohorts[cohort]
        given = {name: value for name, value in plan if name in _LABEL_OPTIONS}
        usual = LabelOptions(tasks=self.tasks)
        own = LabelOptions(**given, tasks=plan.columns)
        columns = {task: own.column_for(task) or usual.column_for(task) for task in self.task_names}
        return read_labels_for(plan.labels, replace(own, tasks=columns), self.task_names)

    @property
    def encoder(self) -> str:
        return next(iter(self.encoders))

    @property
    def source(self) -> str:
        return next(iter(self.sources))

    @property
    def follows_paper(self) -> bool:
        """Whether the held-out fold picks the epoch, as in the paper, which flatters its score."""
        return self.training.get("protocol") == "paper"

    @property
    def plain_validation(self) -> str:
        """What the tables call a model's own folds, beside "nested" and "hospital"."""
        return "paper" if self.follows_paper else "folds"

    @property
    def source_shift(self) -> str:
        """What the tables call the scores of a model's own held-out folds."""
        return "Source, paper's protocol (optimistic)" if self.follows_paper else SOURCE_CV

    def settings(self, source: str, variant: str) -> TrainSettings:
        """How to train a method, or TIRA with one of its parts changed."""
        reference = self.sources[source].reference or "none"
        common = TypeAdapter(TrainSettings).validate_python(self.training)
        common = replace(common, tasks=self.task_names)
        if variant in METHODS:
            return replace(common, method=variant, reference=reference)
        if variant == RANDOM_REFERENCE:
            return replace(common, reference=f"random:{reference}")
        return replace(common, without=(variant,), reference=reference)

    def shift(self, source: str, target: str) -> str:
        """How a target differs from a source. One with no `cancer` counts as another cancer."""
        plan, theirs = self.sources[source], self.cohorts[target]
        # The reference does not count: in the paper, STAD with READ is a gastric source.
        ours = [self.cohorts[name] for name in plan.cohorts if name != plan.reference]
        new_cancer = theirs.cancer is None or theirs.cancer not in {c.cancer for c in ours}
        new_site = theirs.site not in {c.site for c in ours}
        if new_cancer:
            return "Cross-cancer + site" if new_site else "Cross-cancer"
        return "Cross-site" if new_site else "Same cancer and site"

    def cross_cancer_targets(self) -> list[str]:
        """The first source's targets that differ in cancer alone; or all, if there are none."""
        targets = self.sources[self.source].targets
        chosen = [name for name in targets if self.shift(self.source, name) == "Cross-cancer"]
        return chosen or list(targets)


def _require_among(given: Any, known: Any, what: str) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"there is no {what} '{name}'. Choose from {', '.join(known)}")


def read_plan(path: Path | str) -> Plan:
    """Read and check a study file. None of the files that it names is opened yet."""
    path = Path(path).resolve()
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        plan = Plan.model_validate(content, context={"folder": path.parent})
        plan.settings(plan.source, "tira")
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        text = f"{path.name}: {place}{first['msg'].removeprefix('Value error, ')}."
        raise TiraError(
            Note("bad_study_file", text, place=tuple(map(str, first["loc"])))
        ) from error
    except ValueError as error:
        text = f"{path.name} is not TOML in UTF-8: {error}. Put Windows paths in single quotes."
        raise TiraError(Note("bad_study_file", text)) from error
    except OSError as error:
        raise TiraError(note_of(error)) from error
    return plan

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

from tira_engine.cohorts.label_table import LabelOptions
from tira_engine.core.errors import TiraError
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.training.settings import ABLATIONS, METHODS, TrainSettings

RANDOM_REFERENCE = "random-reference"
SOURCE_CV = "Source CV"
# What the study itself varies, and so cannot be set under [training].
_VARIED = ("method", "without", "reference", "targets")
_TUNABLE = [field.name for field in fields(TrainSettings) if field.name not in _VARIED]


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context["folder"] if info.context else ".") / path.expanduser()


Place = Annotated[Path, AfterValidator(_beside_the_file)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class EncoderPlan(Section):
    tile_um: float | None = None
    input_px: int | None = None
    pooling: str | None = None
    color: str | None = None
    tissue: Place | None = None

    def statement(self, name: str) -> StatedRecipe:
        return StatedRecipe(name, **self.model_dump(exclude={"tissue"}))


class CohortPlan(Section):
    """`features` may hold {encoder}. `only` keeps the rows of the label table with that cohort."""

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

    @property
    def label_options(self) -> LabelOptions:
        return LabelOptions(**{f.name: getattr(self, f.name) for f in fields(LabelOptions)[:-1]})

    def features_of(self, encoder: str) -> Path:
        return Path(str(self.features).replace("{encoder}", encoder))


class SourcePlan(Section):
    cohorts: Annotated[tuple[str, ...], Field(min_length=1)]
    reference: str | None = None
    targets: tuple[str, ...] = ()
    descriptors: Place | None = None
    select: Place | None = None


class ScreeningPlan(Section):
    cohort: str
    genes: Place


class Plan(Section):
    """The first encoder and the first source are the primary ones."""

    title: str = "TIRA study"
    description: str = ""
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
        for name, source in self.sources.items():
            _require_among((*source.cohorts, *source.targets), self.cohorts, "cohort")
            if source.reference is not None:
                _require_among([source.reference], source.cohorts, f"cohort in {name}")
            if both := {name, *source.cohorts} & set(source.targets):
                raise ValueError(f"{both.pop()} is both a source and a target of {name}")
        return self

    @property
    def encoder(self) -> str:
        return next(iter(self.encoders))

    @property
    def source(self) -> str:
        return next(iter(self.sources))

    @property
    def follows_paper(self) -> bool:
        """Whether the held-out folds guide training, as the paper lets them."""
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
        if variant in METHODS:
            return replace(common, method=variant, reference=reference)
        if variant == RANDOM_REFERENCE:
            return replace(common, reference=f"random:{reference}")
        return replace(common, without=(variant,), reference=reference)

    def shift(self, source: str, target: str) -> str:
        """How a target differs from a source. Cohorts that do not say count as other cancers."""
        plan, theirs = self.sources[source], self.cohorts[target]
        # As in the paper, STAD with READ as its reference is a gastric source.
        ours = [self.cohorts[name] for name in plan.cohorts if name != plan.reference]
        new_cancer = theirs.cancer is None or theirs.cancer not in {c.cancer for c in ours}
        new_site = theirs.site not in {c.site for c in ours}
        if new_cancer:
            return "Cross-cancer + site" if new_site else "Cross-cancer"
        return "Cross-site" if new_site else "Same cancer and site"

    def cross_cancer_targets(self) -> list[str]:
        """The targets that the closer analyses use: all of them, if none is of this kind."""
        targets = self.sources[self.source].targets
        chosen = [name for name in targets if self.shift(self.source, name) == "Cross-cancer"]
        return chosen or list(targets)


def _require_among(given: Any, known: Any, what: str) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"there is no {what} '{name}'. Choose from {', '.join(known)}")


def read_plan(path: Path | str) -> Plan:
    path = Path(path).resolve()
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        plan = Plan.model_validate(content, context={"folder": path.parent})
        plan.settings(plan.source, "tira")
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise TiraError(
            f"{path.name}: {place}{first['msg'].removeprefix('Value error, ')}."
        ) from error
    except ValueError as error:
        raise TiraError(
            f"{path.name} is not TOML in UTF-8: {error}. Put Windows paths in single quotes."
        ) from error
    return plan

"""Reading and checking all that a study file names, before anything is trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tira_engine.cohorts.cases import Cohort, gather_cohort
from tira_engine.cohorts.label_table import read_labels
from tira_engine.cohorts.labels import Labels, labels_of
from tira_engine.cohorts.measurements import read_descriptors
from tira_engine.core.errors import TiraError
from tira_engine.core.progress import OnProgress, track
from tira_engine.evaluation.screening import read_selection
from tira_engine.models.folder import load_tissue_model
from tira_engine.study.plan import Plan
from tira_engine.training.data import TrainingData


@dataclass(frozen=True, eq=False)
class Transfer:
    """One source under one encoder. Training is handed `data`, which holds no target."""

    encoder: str
    source: str
    data: TrainingData
    selected: tuple[str, ...]
    targets: Mapping[str, Cohort]

    def require_distinct_slides(self, on_progress: OnProgress) -> None:
        """Refuse a target that holds a copy of a source's slide. This reads every file."""
        for target in self.targets.values():
            cases = track((*self.data.cohort.cases, *target.cases), "Comparing slides", on_progress)
            for _ in self.data.distinct_bags(cases):
                pass


class Inputs:
    """The study's cohorts under each encoder, each read once."""

    def __init__(self, plan: Plan, on_note: Callable[[str], None]) -> None:
        self._plan, self._on_note = plan, on_note
        self._cohorts: dict[tuple[str, str], Cohort] = {}
        self.notes: list[str] = []

    def cohort(self, encoder: str, name: str) -> Cohort:
        if (encoder, name) not in self._cohorts:
            try:
                cohort = self._cohorts[encoder, name] = self._gathered(encoder, name)
            except TiraError as error:
                raise TiraError(f"Cohort {name}: {error}") from error
            for line in cohort.account():
                self.notes.append(f"{name}, {encoder}: {line}")
                self._on_note(self.notes[-1])
        return self._cohorts[encoder, name]

    def _gathered(self, encoder: str, name: str) -> Cohort:
        plan = self._plan.cohorts[name]
        labels = read_labels(plan.labels, plan.label_options)
        cohort = gather_cohort([plan.features_of(encoder)], labels)
        if plan.only is not None:
            cohort = _only(cohort, labels, plan.only)
        cases = [replace(case, patient=replace(case.patient, cohort=name)) for case in cohort.cases]
        return replace(cohort, cases=tuple(cases))

    def data(self, encoder: str, names: tuple[str, ...]) -> TrainingData:
        """Cohorts as one, with the encoder's recipe and tissue classifier."""
        plan = self._plan.encoders[encoder]
        cases = [case for name in names for case in self.cohort(encoder, name).cases]
        cohort = Cohort(tuple(sorted(cases, key=lambda case: case.patient.id)))
        tissue = load_tissue_model(plan.tissue) if plan.tissue else None
        return TrainingData(cohort, tissue, stated=plan.statement(encoder)).or_starter_tissue()

    def transfer(self, encoder: str, source: str) -> Transfer:
        plan = self._plan.sources[source]
        data = self.data(encoder, plan.cohorts)
        selected = read_selection(plan.select) if plan.select else ()
        if plan.descriptors is not None:
            columns = [c for name in plan.cohorts for c in self.cohort(encoder, name).label_columns]
            known = labels_of(case.patient.id for case in data.cohort.cases)
            known = replace(known, columns=tuple(columns))
            data = replace(data, descriptors=read_descriptors(plan.descriptors, known, selected))
        targets = {name: self.cohort(encoder, name) for name in plan.targets}
        for name in (*plan.cohorts, *targets):
            data.read(self.cohort(encoder, name).cases[0].files[0])
            for other in set(plan.cohorts) - {name}:
                _require_apart(name, self.cohort(encoder, name), other, self.cohort(encoder, other))
        return Transfer(encoder, source, data, selected, targets)


def _only(cohort: Cohort, labels: Labels, wanted: str) -> Cohort:
    members = {
        p.id for p in labels.patients.values() if (p.cohort or "").casefold() == wanted.casefold()
    }
    cases = tuple(case for case in cohort.cases if case.patient.id in members)
    if not cases:
        listed = ", ".join(sorted({case.patient.cohort or "none" for case in cohort.cases}))
        raise TiraError(
            f"No patient with features and a label is in '{wanted}'. They are in: {listed}."
        )
    return replace(
        cohort,
        cases=cases,
        patients_without_files=tuple(p for p in cohort.patients_without_files if p in members),
        patients_without_label=tuple(p for p in cohort.patients_without_label if p in members),
    )


def _require_apart(name: str, cohort: Cohort, source_name: str, source: Cohort) -> None:
    """The same id, or the same file under another id, would put a patient on both sides."""
    ids = {case.patient.id.casefold() for case in source.cases}
    files = {path.resolve() for case in source.cases for path in case.files}
    shared = [
        case.patient.id
        for case in cohort.cases
        if case.patient.id.casefold() in ids or any(path.resolve() in files for path in case.files)
    ]
    if shared:
        raise TiraError(
            f"{len(shared)} patients of {name} are also in the source cohort {source_name}: "
            f"{', '.join(shared[:10])}. Keep each in one, with `only` if they share a table."
        )

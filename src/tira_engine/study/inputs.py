"""Reading and checking all that a study file names, before anything is trained."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from tira_engine.cohorts.cases import Cohort, gather_cohort
from tira_engine.cohorts.labels import Labels
from tira_engine.cohorts.measurements import read_descriptors
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, track
from tira_engine.core.tasks import DEFAULT_TASKS
from tira_engine.evaluation.screening import read_selection
from tira_engine.models.folder import load_tissue_model
from tira_engine.study.plan import Plan
from tira_engine.training.data import TrainingData


@dataclass(frozen=True, eq=False)
class Transfer:
    """One source and its targets, with the features of one encoder.

    Training is given only `data`, so it cannot see a target. `selected` names the descriptors that
    the study file chose for stage 1, if it chose any.
    """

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
    """The study's cohorts, each read once for each encoder. `notes` has what was left out."""

    def __init__(self, plan: Plan, on_note: Callable[[Note], None]) -> None:
        self._plan, self._on_note = plan, on_note
        self._cohorts: dict[tuple[str, str], Cohort] = {}
        self.notes: list[Note] = []

    def cohort(self, encoder: str, name: str) -> Cohort:
        if (encoder, name) not in self._cohorts:
            try:
                cohort = self._cohorts[encoder, name] = self._gathered(encoder, name)
            except TiraError as error:
                raise TiraError(_about_cohort(name, error)) from error
            for note in cohort.account():
                self.notes.append(Note(note.code, f"{name}, {encoder}: {note}", **note.values))
                self._on_note(self.notes[-1])
        return self._cohorts[encoder, name]

    def _gathered(self, encoder: str, name: str) -> Cohort:
        plan, labels = self._plan.cohorts[name], self._plan.labels(name)
        cohort = gather_cohort(plan.features_of(encoder), labels)
        if plan.only is not None:
            cohort = _only(cohort, labels, plan.only)
        cases = [replace(case, patient=replace(case.patient, cohort=name)) for case in cohort.cases]
        return replace(cohort, cases=tuple(cases))

    def data(self, encoder: str, names: tuple[str, ...]) -> TrainingData:
        """These cohorts joined into one, with the encoder's recipe and tissue classifier."""
        plan = self._plan.encoders[encoder]
        cases = [case for name in names for case in self.cohort(encoder, name).cases]
        cases.sort(key=lambda case: case.patient.id)
        cohort = Cohort(tuple(cases), tasks=self._plan.task_names)
        tissue = load_tissue_model(plan.tissue) if plan.tissue else None
        return TrainingData(cohort, tissue, stated=plan.statement(encoder)).or_starter_tissue()

    def transfer(self, encoder: str, source: str) -> Transfer:
        """A source with its targets, checked for patients that are on both sides."""
        plan = self._plan.sources[source]
        data = self.data(encoder, plan.cohorts)
        _require_labels_for_each_task(source, data.cohort)
        selected = read_selection(plan.select) if plan.select else ()
        if plan.descriptors is not None:
            columns = [c for name in plan.cohorts for c in self.cohort(encoder, name).label_columns]
            known = replace(data.cohort.labels(), columns=tuple(columns))
            data = replace(data, descriptors=read_descriptors(plan.descriptors, known, selected))
        targets = {name: self.cohort(encoder, name) for name in plan.targets}
        for name in (*plan.cohorts, *targets):
            # Reading one file shows early whether the cohort's features are of the right kind.
            data.read(self.cohort(encoder, name).cases[0].files[0])
            for other in set(plan.cohorts) - {name}:
                _require_apart(name, self.cohort(encoder, name), other, self.cohort(encoder, other))
        return Transfer(encoder, source, data, selected, targets)


def _about_cohort(name: str, error: TiraError) -> Note:
    """An error in one of the study's cohorts, with the setting of the study file that mends it.

    It gets a code of its own, because the advice on its `cause` is about command-line options.
    """
    setting, what = "", error.values.get("what")
    if error.code in ("label_column_missing", "label_column_ambiguous"):
        has_own = what in (*DEFAULT_TASKS, "patient", "cohort")
        setting = f'{what}_column = "..."' if has_own else f'columns.{what} = "..."'
    elif error.code == "msi_cutoff_needed":
        setting = "msi_cutoff"
    advice = f" Give the cohort {setting}." if setting else ""
    return Note("bad_cohort", f"Cohort {name}: {error}{advice}", cohort=name, cause=error.code)


def _require_labels_for_each_task(source: str, cohort: Cohort) -> None:
    """A task that nobody has a label for is a slip in the study file. TMB, a default, may lack."""
    labelled = {task for case in cohort.cases for task in case.patient.labels}
    unlabelled = [task for task in cohort.tasks if task not in labelled]
    if unlabelled and cohort.tasks != DEFAULT_TASKS:
        task = unlabelled[0]
        text = (
            f"No patient of the source {source} has a label for {task}. Give its cohorts "
            f'columns.{task} = "...", or leave the task out.'
        )
        raise TiraError(Note("source_without_task", text, source=source, task=task))


def _only(cohort: Cohort, labels: Labels, wanted: str) -> Cohort:
    """The part of a cohort that has this value in the label table's cohort column."""
    members = {
        p.id for p in labels.patients.values() if (p.cohort or "").casefold() == wanted.casefold()
    }
    cases = tuple(case for case in cohort.cases if case.patient.id in members)
    if not cases:
        listed = ", ".join(sorted({case.patient.cohort or "none" for case in cohort.cases}))
        text = f"No patient with features and a label is in '{wanted}'. They are in: {listed}."
        raise TiraError(Note("empty_cohort", text, cohort=wanted))
    return replace(
        cohort,
        cases=cases,
        patients_without_files=tuple(p for p in cohort.patients_without_files if p in members),
        patients_without_label=tuple(p for p in cohort.patients_without_label if p in members),
    )


def _require_apart(name: str, cohort: Cohort, source_name: str, source: Cohort) -> None:
    """Refuse a cohort that shares a patient's id, or a file, with a cohort of the source."""
    ids = {case.patient.id.casefold() for case in source.cases}
    files = {path.resolve() for case in source.cases for path in case.files}
    shared = [
        case.patient.id
        for case in cohort.cases
        if case.patient.id.casefold() in ids or any(path.resolve() in files for path in case.files)
    ]
    if shared:
        text = (
            f"{len(shared)} patients of {name} are also in the source cohort {source_name}: "
            f"{', '.join(shared[:10])}. Keep each in one, with `only` if they share a table."
        )
        raise TiraError(Note("shared_patients", text, count=len(shared)))

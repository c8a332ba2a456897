"""Checking a study without running it: are its inputs sound, what would run, and for how long."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, quiet, track
from tira_engine.evaluation.screening import read_expression, shared_patients
from tira_engine.models.signature import bears
from tira_engine.study.inputs import Inputs, Transfer
from tira_engine.study.plan import Plan, read_plan
from tira_engine.study.report import require_room
from tira_engine.study.runs import Run, planned_runs
from tira_engine.study.screening_tables import descriptors_file, screened_data
from tira_engine.study.target_scores import require_related
from tira_engine.study.timing import describe_seconds, metrics_seconds, run_seconds
from tira_engine.training.reference import choose_reference
from tira_engine.training.survey import Survey, survey_cohort

_RUN_COLUMNS = ("encoder", "source", "variant", "validation")


@dataclass(frozen=True, eq=False, repr=False)
class StudyCheck:
    """What a study would do, as `check_study` returns it.

    Attributes:
        runs: A row for each run: its `encoder`, `source`, `variant` and `validation`; the `work`
            that is left ("train", "score" or "none"); and the time for it, from `low_s` seconds if
            every fold stops as early as it can, to `high_s` if none stops early.
        tables_s: The seconds for screening and for the metrics' intervals.
    """

    runs: pd.DataFrame
    tables_s: float

    def __repr__(self) -> str:
        waiting = int((self.runs["work"] != "none").sum())
        return f"<StudyCheck: {waiting} of {len(self.runs)} runs to do, {_span(*self.seconds)}>"

    @property
    def seconds(self) -> tuple[float, float]:
        """The shortest and longest time to expect for all, in one process on this machine."""
        low, high = self.runs[["low_s", "high_s"]].sum() + self.tables_s
        return low, high

    def summary(self) -> str:
        """A line for each run, and then the total."""
        lines = []
        for run in self.runs.to_dict("records"):
            name = ", ".join(filter(None, (run[column] for column in _RUN_COLUMNS)))
            work = f"{run['work']}, {_span(run['low_s'], run['high_s'])}"
            lines.append(f"{name}: {'finished' if run['work'] == 'none' else work}")
        waiting = int((self.runs["work"] != "none").sum())
        total = (
            f"The inputs are in order. {waiting} of {len(self.runs)} runs are to do. With the "
            f"tables, that is {_span(*self.seconds)} in one process on this machine."
        )
        return "\n".join([*lines, total])


def check_study(
    path: Path | str,
    out: Path | str,
    *,
    on_progress: OnProgress = quiet,
    on_note: Callable[[Note], None] = lambda _: None,
) -> StudyCheck:
    """Check every input of a study, and estimate how long it would take. Nothing is written.

    Every table and feature file is read. Then each step of training is timed on a few patients.

    Args:
        path: The study file.
        out: The folder that `run_study` would be given. Finished runs in it take no time.
        on_progress: Called with the stage and the step, as the work goes on.
        on_note: Called with each remark, such as on files that would be left out.

    Returns:
        The runs, and the time that each still needs.

    Raises:
        TiraError: For any fault of the inputs that would stop the study.
    """
    plan, out = read_plan(path), Path(out).resolve()
    _require_writable(out)
    require_room(out)
    inputs = Inputs(plan, on_note)
    runs = list(planned_runs(plan, inputs, out))
    tables_s = sum(_check_screening(plan, inputs, out, on_progress))
    surveys = {
        transfer: _check_transfer([r for r in runs if r.transfer is transfer], on_progress, on_note)
        for transfer in dict.fromkeys(run.transfer for run in runs)
    }
    describe_s = {one: describe_seconds(one.data, survey.cases) for one, survey in surveys.items()}
    rows = []
    for run in track(runs, "Timing the runs", on_progress):
        transfer, work, times = run.transfer, "none", (0.0, 0.0)
        if not run.is_finished():
            work = "train" if run.untrained_models() else "score"
            times = run_seconds(run, surveys[transfer], describe_s[transfer])
        rows.append((transfer.encoder, transfer.source, run.variant, run.validation, work, *times))
    table = pd.DataFrame(rows, columns=[*_RUN_COLUMNS, "work", "low_s", "high_s"])
    return StudyCheck(table, tables_s + _metrics_s(runs))


def _require_writable(out: Path) -> None:
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        text = f"{out} cannot be written. Choose another folder."
        raise TiraError(Note("not_writable", text, folder=str(out)))


def _check_screening(
    plan: Plan, inputs: Inputs, out: Path, on_progress: OnProgress
) -> Iterator[float]:
    """Check the genes and the screened files, and give the seconds that each encoder needs."""
    for encoder in plan.encoders:
        if plan.screening and (data := screened_data(plan, inputs, encoder)):
            cases = data.cohort.cases
            expression = read_expression(plan.screening.genes)
            shared_patients((case.patient.id for case in cases), expression)
            if not descriptors_file(data, encoder, out).is_file():
                for case in track(cases, "Reading features", on_progress):
                    data.bags(case)
                yield len(cases) * describe_seconds(data, cases)


def _check_transfer(
    runs: Sequence[Run], on_progress: OnProgress, on_note: Callable[[Note], None]
) -> Survey:
    """Make the checks that the runs of one transfer would make as they train and score."""
    transfer = runs[0].transfer
    transfer.require_distinct_slides(on_progress)

    def tell(note: Note) -> None:
        on_note(Note(note.code, f"{transfer.source}, {transfer.encoder}: {note}", **note.values))

    # A run with stage 1 targets asks the most of the data, so what suits it suits the others.
    settings = max((run.settings for run in runs), key=lambda one: len(one.stage1_targets))
    if transfer.data.descriptors is not None:
        settings = replace(settings, targets=tuple(transfer.data.descriptors.columns))
    survey = survey_cohort(transfer.data, settings, on_progress, tell)
    for run in runs:
        choose_reference(survey.patients, run.settings)
    if survey.foreign and survey.foreign.signature:
        _require_related_targets(transfer, survey.foreign.signature, on_progress)
    return survey


def _require_related_targets(
    transfer: Transfer, signature: tuple[float, ...], on_progress: OnProgress
) -> None:
    for cohort in transfer.targets.values():
        cases = track(cohort.cases, "Comparing features", on_progress)
        bags = (transfer.data.read(case.files[0]) for case in cases)
        require_related(cohort.cases, sum(not bears(signature, bag.features) for bag in bags))


def _metrics_s(runs: Sequence[Run]) -> float:
    """The time for the intervals of every run's metrics. It grows with the number of patients."""
    patients = 0
    for run in runs:
        targets = () if run.validation else run.transfer.targets.values()
        cohorts = (run.transfer.data.cohort, *targets)
        patients += sum(len(case.patient.labels) for one in cohorts for case in one.cases)
    usual = len(runs[0].transfer.data.cohort.cases)
    return metrics_seconds(usual) * patients / usual


def _span(low_s: float, high_s: float) -> str:
    """A time in words, such as "about 5 to 12 min"."""
    unit, unit_s = ("s", 1) if high_s < 120 else ("min", 60) if high_s < 3 * 3600 else ("h", 3600)
    ends = (f"{float(f'{seconds / unit_s:.2g}'):g}" for seconds in (low_s, high_s))
    return f"about {' to '.join(dict.fromkeys(ends))} {unit}"

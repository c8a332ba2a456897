"""From a study file to its report."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, quiet
from tira_engine.runs.cluster import Cluster, run_each
from tira_engine.study.inputs import Inputs
from tira_engine.study.paper_figures import study_figures
from tira_engine.study.paper_tables import result_tables
from tira_engine.study.plan import read_plan
from tira_engine.study.report import require_room, write_study
from tira_engine.study.results import Results
from tira_engine.study.runs import Run, planned_runs
from tira_engine.study.screening_tables import screening_tables


def run_study(
    path: Path | str,
    out: Path | str,
    *,
    cluster: Cluster | None = None,
    on_progress: OnProgress = quiet,
    on_note: Callable[[Note], None] = lambda _: None,
) -> Path:
    """Run a study: train and score what is not yet finished, and write its tables and report.

    Args:
        path: The study file.
        out: The folder for the models and results. Finished runs in it are used again.
        cluster: Workers to spread the runs over. By default, they run in this process.
        on_progress: Called with the stage and the step, as the work goes on.
        on_note: Called with each remark, such as on files that were left out.

    Returns:
        The path of `report.html`.

    Raises:
        TiraError: If an input is faulty, or a run failed. The other runs are kept.
    """
    plan, out = read_plan(path), Path(out).resolve()
    require_room(out)
    inputs = Inputs(plan, on_note)
    runs = list(planned_runs(plan, inputs, out))
    screening = list(screening_tables(plan, inputs, out, on_progress))
    waiting = [run for run in runs if not run.is_finished()]
    finished = len(runs) - len(waiting)
    text = f"{finished} of {len(runs)} runs are finished."
    on_note(Note("runs_finished", text, finished=finished, runs=len(runs)))
    for transfer in dict.fromkeys(run.transfer for run in waiting):
        transfer.require_distinct_slides(on_progress)

    def finish_here(run: Run) -> None:
        run.finish(lambda step: on_progress(replace(step, stage=f"{run}. {step.stage}")))

    failures = []
    for run, error in run_each(Run.finish if cluster else finish_here, waiting, cluster):
        if error is None:
            on_note(Note("run_done", f"{run}: done.", run=str(run)))
        else:
            on_note(Note("run_failed", f"{run}: failed. {error}", run=str(run)))
            failures.append(f"{run}: {error}")
    if failures:
        text = f"{len(failures)} of {len(runs)} runs failed, and the rest are kept. {failures[0]}"
        raise TiraError(Note("runs_failed", text, failed=len(failures), runs=len(runs)))
    results = Results(plan, runs)
    tables = [screening[0], *result_tables(results), *screening[1:]]
    return write_study(results, tables, list(study_figures(results)), inputs.notes, out)

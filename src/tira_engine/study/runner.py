"""From a study file to its report."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tira_engine.core.errors import TiraError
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
    on_note: Callable[[str], None] = lambda _: None,
) -> Path:
    """Train and score what is not yet finished, write the tables, and return the report's path."""
    plan, out = read_plan(path), Path(out).resolve()
    require_room(out)
    inputs = Inputs(plan, on_note)
    runs = list(planned_runs(plan, inputs, out))
    screening = list(screening_tables(plan, inputs, out, on_progress))
    waiting = [run for run in runs if not run.is_finished()]
    on_note(f"{len(runs) - len(waiting)} of {len(runs)} runs are finished.")
    for transfer in dict.fromkeys(run.transfer for run in waiting):
        transfer.require_distinct_slides(on_progress)

    def finish_here(run: Run) -> None:
        run.finish(lambda step: on_progress(replace(step, stage=f"{run}. {step.stage}")))

    failures = []
    for run, error in run_each(Run.finish if cluster else finish_here, waiting, cluster):
        on_note(f"{run}: {'done.' if error is None else f'failed. {error}'}")
        if error is not None:
            failures.append(f"{run}: {error}")
    if failures:
        raise TiraError(
            f"{len(failures)} of {len(runs)} runs failed, and the rest are kept. {failures[0]}"
        )
    results = Results(plan, runs)
    tables = [screening[0], *result_tables(results), *screening[1:]]
    return write_study(results, tables, list(study_figures(results)), inputs.notes, out)

"""`tira study`."""

from pathlib import Path
from typing import Annotated

import typer

from tira_engine.cli import options as o
from tira_engine.cli.console import plain_errors, progress_bars, say


@plain_errors()
def study(
    file: Annotated[Path, typer.Argument(metavar="STUDY.toml", exists=True, dir_okay=False)],
    out: Annotated[
        Path | None,
        typer.Option(help="The folder to write.", show_default="STUDY-results", file_okay=False),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Check every input, and say what would run and for about how long."
        ),
    ] = False,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    device: o.Device = None,
) -> None:
    """Run the paper's experiments from one file. Finished runs are not repeated."""
    cluster = o.cluster_from(workers, scheduler, device)
    from tira_engine.study.dry_run import check_study
    from tira_engine.study.runner import run_study

    out = out or file.with_name(f"{file.stem}-results")
    if dry_run:
        with progress_bars() as bars:
            check = check_study(file, out, on_progress=bars, on_note=say)
        say(check.summary())
        say(f"Nothing was written. The results would be in {out}")
        return
    with progress_bars() as bars:
        report = run_study(file, out, cluster=cluster, on_progress=bars, on_note=say)
    say(f"The report is {report}")

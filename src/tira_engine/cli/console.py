"""What the commands print: progress bars, notes, and errors without a traceback."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
import typer
from rich.console import Console

from tira_engine.cli.advice import advised
from tira_engine.core.progress import Progress

_LOG_EVERY_S = 15.0
# Users' names may hold square brackets, which must not be read as markup.
_out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
_err = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _printable(message: str, console: Console) -> str:
    """Escape what the console cannot show, so that a name in another script ends no run."""
    return message.encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(message: str) -> None:
    _out.print(_printable(message, _out))


def complain(message: str) -> None:
    _err.print(_printable(message, _err), style="red")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn any error into one message and exit status 1. TIRA_DEBUG=1 shows the traceback."""
    try:
        yield
    except (typer.Exit, typer.BadParameter):
        raise
    except KeyboardInterrupt:
        complain("Stopped. Run the same command again to go on from what was finished.")
        raise
    except Exception as error:
        if os.environ.get("TIRA_DEBUG"):
            raise
        complain(f"Error: {advised(error)}")
        raise typer.Exit(1) from error


class Bars:
    """A progress callback that draws the current stage, with its time left."""

    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display
        self._stage = ""
        self._task = display.add_task("Starting", total=None)
        self._logged_at = time.monotonic()
        self.remark = ""

    def __call__(self, step: Progress) -> None:
        if step.stage != self._stage:
            self._display.remove_task(self._task)
            self._task = self._display.add_task(step.stage, total=None)
            self._stage = step.stage
        if self._display.disable and time.monotonic() - self._logged_at > _LOG_EVERY_S:
            # A log file or QuPath's console cannot redraw a bar, so it gets a line now and then.
            self._logged_at = time.monotonic()
            count = f": {step.done:,} of {step.total:,}" if step.total else ""
            say(f"{self.remark} {step.stage}{count}".strip())
        self._display.update(
            self._task,
            completed=step.done,
            total=step.total or None,
            description=f"{self.remark} {step.stage}".strip(),
        )


@contextmanager
def progress_bars() -> Iterator[Bars]:
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    with rich.progress.Progress(
        *columns, console=_out, transient=True, refresh_per_second=4, disable=not _out.is_terminal
    ) as display:
        yield Bars(display)

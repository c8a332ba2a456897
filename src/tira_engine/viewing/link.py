"""How work on a background thread talks to the front end that started it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from tira_engine.core.errors import CancelledError
from tira_engine.core.progress import Progress


@dataclass(frozen=True)
class Link:
    """Given to a piece of background work when it starts.

    Attributes:
        stop: Set by the front end when the work should end early.
        report: Takes the work's progress.
        share: Takes what the work has to show before it ends, such as a provisional result.
    """

    stop: threading.Event
    report: Callable[[Progress], None]
    share: Callable[[object], None]

    def checkpoint(self, progress: Progress) -> None:
        """Report progress, or end the work here if it was asked to stop."""
        if self.stop.is_set():
            raise CancelledError("Stopped.")
        self.report(progress)

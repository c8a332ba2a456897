"""A progress bar with the stage and the time left."""

import time

from qtpy.QtWidgets import QProgressBar, QWidget

from napari_tira.widgets.parts import SMALL_STYLE, label, stack
from napari_tira.work.jobs import Job
from tira_engine import Progress


def time_left(seconds: float) -> str:
    if seconds < 55:
        return f"{5 * (int(seconds) // 5 + 1)} s left"
    return f"{seconds / 60:.0f} min left" if seconds < 5400 else f"{seconds / 3600:.1f} h left"


class JobProgress(QWidget):
    """Shown while any of its jobs is at work."""

    def __init__(self, *jobs: Job) -> None:
        super().__init__()
        self._jobs = jobs
        self._first = (Progress(""), 0.0)
        self.bar, self.text = QProgressBar(), label(style=SMALL_STYLE)
        self.bar.setTextVisible(False)
        self.bar.setFixedHeight(6)
        stack(self, self.bar, self.text)
        self.hide()
        for job in jobs:
            job.progressed.connect(self._advance)
            job.busy_changed.connect(self._restart)

    def _restart(self, _: bool) -> None:
        self._advance(Progress("Starting"))
        self.setVisible(any(job.is_busy for job in self._jobs))

    def _advance(self, step: Progress) -> None:
        if step.stage != self._first[0].stage or step.done < self._first[0].done:
            self._first = (step, time.monotonic())
        self.bar.setRange(0, 1000)
        self.bar.setValue(1000 * step.done // step.total if step.total else 0)
        text = f"{step.stage}: {step.done:,} of {step.total:,}" if step.total else f"{step.stage}…"
        done, elapsed_s = step.done - self._first[0].done, time.monotonic() - self._first[1]
        if done and elapsed_s > 1:
            text += f", {time_left((step.total - step.done) * elapsed_s / done)}"
        self.text.setText(text)

"""Saving the result on show."""

from collections.abc import Callable
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_tira.widgets.parts import button, row, stack
from napari_tira.work.jobs import Job
from napari_tira.work.session import Session
from tira_engine import Prediction, write_geojson, write_outputs, write_report
from tira_engine.frontend import safe_name, unused_folder


def new_folder(parent: QWidget, name: str) -> Path | None:
    """A folder that does not exist yet, inside one that the user picks: nothing is overwritten."""
    chosen = QFileDialog.getExistingDirectory(parent, "Choose where to export")
    return unused_folder(chosen, name) if chosen else None


class ExportButtons(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.job = Job(self)
        self.job.failed.connect(session.report)
        self.job.succeeded.connect(self._done)
        self.job.busy_changed.connect(self._refresh)
        session.result_changed.connect(self._refresh)
        self.csv = button(
            "Export CSV…", lambda: session.attempt(self._tables), "Scores, descriptors and tiles."
        )
        self.qupath = button("QuPath…", lambda: self._file(write_geojson, "GeoJSON", "geojson"))
        self.report = button("Report…", lambda: self._file(write_report, "Web page", "html"))
        stack(self, row(self.csv, self.qupath, self.report))
        self._refresh()

    def _refresh(self, _: bool = False) -> None:
        self.setEnabled(self._session.result is not None and not self.job.is_busy)

    def _tables(self) -> None:
        result = self._session.result
        if result and (folder := new_folder(self, f"{result.name} TIRA")):
            self._write(write_outputs, result, folder)

    def save_all(self, folder: Path) -> None:
        if result := self._session.result:
            self._write(write_outputs, result, folder)

    def _file(self, write: Callable[[Prediction, Path], object], kind: str, suffix: str) -> None:
        if result := self._session.result:
            # With 'TIRA' in it, the name cannot be that of the user's own export from QuPath.
            name = f"{safe_name(result.name)} TIRA.{suffix}"
            path, _ = QFileDialog.getSaveFileName(self, "Save", name, f"{kind} (*.{suffix})")
            if path:
                self._write(write, result, Path(path))

    def _write(
        self, write: Callable[[Prediction, Path], object], result: Prediction, path: Path
    ) -> None:
        self.job.start(lambda _: (write(result, path), path)[1])

    def _done(self, path: Path) -> None:
        self._session.said.emit(f"Saved to {path}", False)

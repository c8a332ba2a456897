"""The worklist page: many slides, scored in the background."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QHeaderView, QTreeWidget, QTreeWidgetItem, QWidget

from napari_tira.widgets.exporting import new_folder
from napari_tira.widgets.organ import OrganChooser
from napari_tira.widgets.parts import SMALL_STYLE, button, label, plain_tip, row, stack
from napari_tira.widgets.progress import JobProgress
from napari_tira.work.advice import advised
from napari_tira.work.jobs import Job
from napari_tira.work.session import Session
from tira_engine import ModelCard, Note, task_named
from tira_engine.frontend import Entry, is_zero_shot

_ROOM_FOR_TASKS_CHARS = 20
_FAILURES = {"unknown_resolution": "needs µm/px", "unsupported": "not supported"}


class EntryItem(QTreeWidgetItem):
    """A slide's line: its name, a score for each task, and its state. Unscored ones sort lowest."""

    def __init__(self, entry: Entry, card: ModelCard) -> None:
        row_of_scores, state = entry.scores or {}, _state(entry, card)
        scores = [row_of_scores.get(task, math.nan) for task in card.tasks]
        super().__init__(
            [entry.name, *("" if math.isnan(s) else f"{s:.2f}" for s in scores), state]
        )
        self.entry = entry
        self._keys: list[Any] = [
            entry.name.casefold(),
            *(-1 if math.isnan(score) else score for score in scores),
            state,
        ]
        notes = Note(row_of_scores.get("reason", ""), row_of_scores.get("notes") or state)
        self.setToolTip(0, plain_tip(str(entry.path)))
        self.setToolTip(1 + len(scores), plain_tip(advised(notes)))

    def __lt__(self, other: QTreeWidgetItem) -> bool:
        tree = self.treeWidget()
        assert tree is not None
        assert isinstance(other, EntryItem)
        return bool(self._keys[tree.sortColumn()] < other._keys[tree.sortColumn()])


def _state(entry: Entry, card: ModelCard) -> str:
    if entry.scores is None:
        return "old starter" if entry.has_old_starter_result else "waiting"
    if entry.scores["status"] == "failed":
        return _FAILURES.get(entry.scores["reason"], "failed")
    if entry.scores["partial"]:
        return "partial"
    if entry.scores["status"] != "ok":
        return "no tumor found" if entry.scores["reason"] == "no_tumor" else "no score"
    return "zero-shot" if is_zero_shot(card.organs, entry.organ) else "done"


class WorklistPage(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.running, self.listing, self.chores = Job(self), Job(self), Job(self)
        self.tree = self._tree()
        self._headings: list[str] = []
        self._set_columns(session.card)
        self.add_button = button("Add folder…", self._browse)
        self.run_button = button("Run", self._toggle)
        self.remove_button = button("Remove", self._remove, "Forget the selected slides' results.")
        self.export_button = button("Export CSV…", lambda: session.attempt(self._export))
        self.count = label(style=SMALL_STYLE)
        self._unnamed: list[Path] = []
        self.organ = OrganChooser("", self._name_organ)
        self.organ.hide()
        top, bottom = (
            row(self.add_button, self.run_button),
            row(self.remove_button, self.export_button),
        )
        stack(self, top, self.organ, JobProgress(self.running), self.tree, self.count, bottom)
        self._connect()

    def _tree(self) -> QTreeWidget:
        tree = QTreeWidget()
        tree.setRootIsDecorated(False)
        tree.setUniformRowHeights(True)
        tree.setSelectionMode(QTreeWidget.SelectionMode.ExtendedSelection)
        tree.setSortingEnabled(True)
        tree.itemActivated.connect(lambda item: self._session.open(item.entry.path))
        return tree

    def _set_columns(self, card: ModelCard) -> None:
        """Give the tree a column for each of the model's tasks, and sort by the main one."""
        headings = ["Slide", *(task_named(task).label for task in card.tasks), "State"]
        if headings == self._headings:
            return
        self._headings = headings
        self.tree.setColumnCount(len(headings))
        self.tree.setHeaderLabels(headings)
        self.tree.sortByColumn(1, Qt.SortOrder.DescendingOrder)
        header = self.tree.header()
        assert header is not None
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        # Wider columns would squeeze the names out, so the tree then scrolls sideways instead.
        if len("    ".join(headings[1:-1])) <= _ROOM_FOR_TASKS_CHARS:
            header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)

    def _connect(self) -> None:
        session = self._session
        for job in (self.running, self.listing, self.chores):
            job.failed.connect(session.report)
        for signal in (session.worklist_changed, self.running.shared, self.running.succeeded):
            signal.connect(self.refresh)
        session.model_changed.connect(self._model_changed)
        self.listing.succeeded.connect(self._fill)
        self.chores.succeeded.connect(self._chore_done)
        self.running.busy_changed.connect(self._label_run_button)

    def _label_run_button(self, is_busy: bool) -> None:
        self.run_button.setText("Stop" if is_busy else "Run")

    def _model_changed(self) -> None:
        if self.running.is_busy:
            self.run()
        self.refresh()

    def refresh(self, _: object = None) -> None:
        worklist, card = self._session.worklist, self._session.card
        self.listing.start(lambda _: worklist.entries(card))

    def _fill(self, entries: list[Entry]) -> None:
        bar = self.tree.verticalScrollBar()
        assert bar is not None
        selected, scrolled = set(self._selected()), bar.value()
        self.tree.clear()
        self._set_columns(self._session.card)
        items = [EntryItem(entry, self._session.card) for entry in entries]
        self.tree.addTopLevelItems(items)
        for item in items:
            item.setSelected(item.entry.path in selected)
        bar.setValue(scrolled)
        done = sum(entry.is_finished for entry in entries)
        self.count.setText(f"{done} of {len(entries)} finished. Double-click a slide to open it.")
        self._ask_for_organ([entry.path for entry in entries if entry.organ is None])

    def _ask_for_organ(self, unnamed: list[Path]) -> None:
        """One answer serves every slide that has none yet, so a folder is asked about once."""
        self._unnamed = unnamed
        slides = "the new slide" if len(unnamed) == 1 else f"the {len(unnamed)} new slides"
        self.organ.question.setText(f"Organ of {slides}?")
        self.organ.show_organ(None)
        self.organ.setVisible(bool(unnamed))

    def _name_organ(self, organ: str | None) -> None:
        self._session.attempt(lambda: self._session.set_organ(organ, self._unnamed))

    def _selected(self) -> list[Path]:
        return [
            item.entry.path for item in self.tree.selectedItems() if isinstance(item, EntryItem)
        ]

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a folder of slides"):
            self.add_folder(Path(folder))

    def add_folder(self, folder: Path) -> None:
        worklist = self._session.worklist
        self.chores.start(lambda _: worklist.add_folder(folder))

    def _remove(self) -> None:
        self._session.attempt(lambda: self._session.worklist.remove(self._selected()))
        self.refresh()

    def _export(self) -> None:
        worklist, card = self._session.worklist, self._session.card
        if folder := new_folder(self, "TIRA worklist"):
            self.chores.start(lambda _: f"Saved {worklist.export(card, folder)} slides to {folder}")

    def _chore_done(self, message: str | None) -> None:
        """An export returns a message to show. Adding a folder returns none, and starts a run."""
        self._session.said.emit(message or "", False)
        self.refresh()
        if message is None and not self.running.is_busy:
            self.run()

    def _toggle(self) -> None:
        (self.running.stop if self.running.is_busy else self.run)()

    def run(self) -> None:
        self.running.start(partial(self._session.scorer.score_waiting, self._session.idle))

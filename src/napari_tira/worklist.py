"""The user's slides and their results, kept between runs. No Qt, and safe from any thread.

A result belongs to a slide, a model and a resolution. It counts only while the slide's file is
as it was when it was scored.
"""

import hashlib
import json
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from napari_tira.stamps import has_changed
from tira_engine.bags.inputs import Input
from tira_engine.errors import TiraError
from tira_engine.export.tables import (
    DESCRIPTORS_FILE,
    SCORES_FILE,
    descriptor_row,
    score_row,
    write_rows,
)
from tira_engine.files import data_dir
from tira_engine.models.card import ModelCard
from tira_engine.names import as_text, safe_name, unique_name
from tira_engine.prediction.result import Prediction, Status
from tira_engine.prediction.result_file import read_result, write_result

FORMAT_VERSION = 1
_RECENT_MODELS = 6
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS slides (path TEXT PRIMARY KEY, name TEXT, mpp REAL);
CREATE TABLE IF NOT EXISTS results (
    path TEXT, model TEXT, mpp REAL, stamp TEXT, scores TEXT, descriptors TEXT,
    PRIMARY KEY (path, model));
CREATE TABLE IF NOT EXISTS models (folder TEXT PRIMARY KEY);
PRAGMA user_version = {FORMAT_VERSION};
"""


@dataclass(frozen=True)
class Entry:
    """A slide, the resolution that the user gave it, and its table rows once it has a result."""

    path: Path
    name: str
    mpp: float | None = None
    scores: dict[str, Any] | None = None
    descriptors: dict[str, Any] | None = None

    @property
    def is_finished(self) -> bool:
        row = self.scores
        return row is not None and row["status"] != Status.FAILED and not row["partial"]


class Worklist:
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder or data_dir() / "worklist"

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        self._folder.mkdir(parents=True, exist_ok=True)
        file = self._folder / "worklist.sqlite"
        try:
            with closing(sqlite3.connect(file, timeout=20)) as database, database:
                (found,) = database.execute("PRAGMA user_version").fetchone()
                if found > FORMAT_VERSION:
                    raise TiraError("The worklist is from a newer napari-tira. Upgrade to open it.")
                if not found:
                    database.executescript(_SCHEMA)
                yield database
        except sqlite3.Error as error:
            raise TiraError(f"The worklist in {file} cannot be used ({error}).") from error

    def add(self, paths: Iterable[Path]) -> None:
        with self._database() as database:
            known = dict(database.execute("SELECT path, name FROM slides"))
            taken = {safe_name(name).casefold() for name in known.values()}
            for path in dict.fromkeys(Path(as_text(str(path.resolve()))) for path in paths):
                if str(path) not in known:
                    name = unique_name(Input.at(path).name, taken)
                    database.execute("INSERT INTO slides VALUES (?, ?, NULL)", (str(path), name))

    def remove(self, paths: Iterable[Path]) -> None:
        """Forget slides and their results. The slides' own files are left alone."""
        for path in paths:
            with self._database() as database:
                database.execute("DELETE FROM slides WHERE path = ?", (str(path),))
                database.execute("DELETE FROM results WHERE path = ?", (str(path),))
            shutil.rmtree(self._folder / _key(str(path)), ignore_errors=True)

    def set_mpp(self, path: Path, mpp: float | None) -> None:
        self.add([path])
        with self._database() as database:
            database.execute("UPDATE slides SET mpp = ? WHERE path = ?", (mpp, str(path)))

    def entries(self, card: ModelCard, only: Path | None = None) -> list[Entry]:
        """The slides in the order they were added, each with its result under this model."""
        query = """
            SELECT slides.path, name, slides.mpp, stamp, scores, descriptors FROM slides
            LEFT JOIN results ON results.path = slides.path AND model = :model
                AND results.mpp IS slides.mpp
            WHERE :only IS NULL OR slides.path = :only ORDER BY slides.rowid"""
        with self._database() as database:
            wanted = {"model": _model_key(card), "only": only and str(only)}
            rows = database.execute(query, wanted).fetchall()
        return [_entry(*row) for row in rows]

    def entry(self, path: Path, card: ModelCard) -> Entry:
        unlisted = Entry(path, Input.at(path).name)
        return next(iter(self.entries(card, path)), unlisted)

    def record(self, entry: Entry, card: ModelCard, result: Prediction, stamp: str | None) -> None:
        """Keep a result of a whole slide. `stamp` is its file's, from before it was scored."""
        self.add([entry.path])
        listed = self.entry(entry.path, card)
        if listed.is_finished and (result.is_partial or result.status == Status.FAILED):
            return
        result = replace(result, name=listed.name)
        write_result(result, self._result_file(entry.path, card))
        rows = (json.dumps(score_row(result)), json.dumps(descriptor_row(result)))
        with self._database() as database:
            database.execute(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?)",
                (str(entry.path), _model_key(card), entry.mpp, stamp, *rows),
            )

    def result(self, entry: Entry, card: ModelCard) -> Prediction | None:
        if entry.scores is None or entry.scores["status"] == Status.FAILED:
            return None
        return read_result(self._result_file(entry.path, card))

    def _result_file(self, path: Path, card: ModelCard) -> Path:
        return self._folder / _key(str(path)) / f"{_model_key(card)}.h5"

    def export(self, card: ModelCard, out: Path) -> int:
        """Write both tables for every slide that has a result, and return how many those are."""
        entries = self.entries(card)
        scores = [entry.scores for entry in entries if entry.scores]
        if not scores:
            raise TiraError("No slide in the worklist has a result with this model yet.")
        write_rows(scores, out / SCORES_FILE)
        write_rows((e.descriptors for e in entries if e.descriptors), out / DESCRIPTORS_FILE)
        return len(scores)

    def recent_models(self) -> list[str]:
        """Model folders, the last used first. An empty name is the starter model."""
        with self._database() as database:
            query = "SELECT folder FROM models ORDER BY rowid DESC LIMIT ?"
            return [folder for (folder,) in database.execute(query, (_RECENT_MODELS,))]

    def use_model(self, folder: str) -> None:
        with self._database() as database:
            database.execute("INSERT OR REPLACE INTO models VALUES (?)", (folder,))


def _entry(
    path: str, name: str, mpp: float | None, stamp: str | None, scores: str | None, descriptors: str
) -> Entry:
    if scores is None or has_changed(Path(path), stamp):
        return Entry(Path(path), name, mpp)
    return Entry(Path(path), name, mpp, json.loads(scores), json.loads(descriptors))


def _key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _model_key(card: ModelCard) -> str:
    """Names all that a stored result depends on, and nothing that a later release might add."""
    rule = card.tasks["msi"].rule_out
    limits = [card.min_tumor_mm2, rule and rule.threshold]
    thresholds = [task.threshold for task in card.tasks.values()]
    return _key(json.dumps([card.weights_id, card.pooled_tissue, thresholds, limits]))

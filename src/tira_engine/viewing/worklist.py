"""The user's slides and their results, kept between runs. No Qt, and safe from any thread.

A result belongs to a slide, a model and a resolution. It counts only while the slide's file is
as it was when it was scored. A slide's organ changes the call but not the score, so it is kept
beside the results and applied as they are read.
"""

import json
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from tira_engine.bags.inputs import Input, find_inputs
from tira_engine.core.errors import TiraError
from tira_engine.core.names import as_text, folder_key, unique_name
from tira_engine.core.tasks import DEFAULT_TASKS
from tira_engine.export.descriptor_table import DESCRIPTORS_FILE, descriptor_row
from tira_engine.export.score_table import SCORES_FILE, score_row, write_rows
from tira_engine.models.card import STARTER_NAME, ModelCard
from tira_engine.prediction.calls import CALL_CODES, for_organ
from tira_engine.prediction.result import Prediction, Status
from tira_engine.prediction.result_file import read_result, write_result
from tira_engine.slides.resolution import resolve
from tira_engine.storage.files import data_dir
from tira_engine.storage.fingerprint import fingerprint
from tira_engine.viewing.entry import Entry
from tira_engine.viewing.old_worklist import (
    OLD_STARTER_KEY,
    todays_fingerprint,
    todays_row,
)
from tira_engine.viewing.slide_changes import has_changed

FORMAT_VERSION = 2
OLD_STARTER_FOLDER = "old starter"
_RECENT_MODELS = 6
# The column `stamp` holds the slide's fingerprint from when it was scored.
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS slides (path TEXT PRIMARY KEY, name TEXT, mpp REAL);
CREATE TABLE IF NOT EXISTS results (
    path TEXT, model TEXT, mpp REAL, stamp TEXT, scores TEXT, PRIMARY KEY (path, model));
CREATE TABLE IF NOT EXISTS models (folder TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS organs (path TEXT PRIMARY KEY, organ TEXT);
PRAGMA user_version = {FORMAT_VERSION};
"""


class Worklist:
    """A database of slides, and a folder of result files. Each method may raise `TiraError`.

    Args:
        folder: Where both are kept. By default, in the user's data folder.
    """

    def __init__(self, folder: Path | str | None = None) -> None:
        self._folder = Path(folder or data_dir() / "worklist")

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        self._folder.mkdir(parents=True, exist_ok=True)
        file = self._folder / "worklist.sqlite"
        try:
            with closing(sqlite3.connect(file, timeout=20)) as database, database:
                (found,) = database.execute("PRAGMA user_version").fetchone()
                if found > FORMAT_VERSION:
                    raise TiraError("The worklist is from a newer napari-tira. Upgrade to open it.")
                if found < FORMAT_VERSION:
                    database.executescript(_SCHEMA)
                yield database
        except sqlite3.Error as error:
            raise TiraError(f"The worklist in {file} cannot be used ({error}).") from error

    def add(self, paths: Iterable[Path | str]) -> None:
        """List those of these slides that are not listed yet."""
        with self._database() as database:
            known = dict(database.execute("SELECT path, name FROM slides"))
            taken = set(map(folder_key, known.values()))
            for path in paths:
                # A link is listed under its own name, which may be a pseudonym for its target's.
                if (place := as_text(os.path.realpath(path))) not in known:
                    known[place] = name = unique_name(Input.at(Path(path)).name, taken)
                    database.execute("INSERT INTO slides VALUES (?, ?, NULL)", (place, name))

    def add_folder(self, folder: Path | str) -> None:
        """List every slide under a folder. One that cannot be read will fail, and say why."""
        slides = [item for item in find_inputs([Path(folder)]) if item.kind == "slide"]
        # A folder of loose tiles is no slide, and the viewer could not open it.
        slides = [item for item in slides if not item.problem or item.problem.code != "tile_images"]
        if not slides:
            raise TiraError(f"{folder} and its subfolders hold no slides.")
        # Slides that the search left unnumbered come first, so that they keep their names here.
        self.add(item.path for item in sorted(slides, key=lambda i: i.name != i.given_name))

    def remove(self, paths: Iterable[Path]) -> None:
        """Forget slides and their results. The slides' own files are left alone."""
        for path in paths:
            with self._database() as database:
                for table in ("slides", "results", "organs"):
                    database.execute(f"DELETE FROM {table} WHERE path = ?", (str(path),))
            shutil.rmtree(self._folder / _key(str(path)), ignore_errors=True)

    def set_mpp(self, path: Path, mpp: float | None) -> None:
        """Set a slide's microns per pixel. None goes back to what its file says."""
        mpp = None if mpp is None else resolve("", None, mpp).mpp
        self.add([path])
        with self._database() as database:
            database.execute("UPDATE slides SET mpp = ? WHERE path = ?", (mpp, str(path)))

    def set_organ(self, paths: Sequence[Path], organ: str | None) -> None:
        """Name the organ of these slides. None goes back to assuming the model's own."""
        self.add(paths)
        with self._database() as database:
            rows = [(str(path), organ) for path in paths]
            database.executemany("INSERT OR REPLACE INTO organs VALUES (?, ?)", rows)

    def entries(self, card: ModelCard, only: Path | None = None) -> list[Entry]:
        """The slides in the order they were added, each with its result under this model."""
        query = """
            SELECT slides.path, name, slides.mpp, organ, ours.stamp, ours.scores,
                old.stamp, old.scores
            FROM slides LEFT JOIN organs ON organs.path = slides.path
            LEFT JOIN results AS ours ON ours.path = slides.path AND ours.model = :model
                AND ours.mpp IS slides.mpp
            LEFT JOIN results AS old ON old.path = slides.path AND old.model = :old
                AND old.mpp IS slides.mpp
            WHERE :only IS NULL OR slides.path = :only ORDER BY slides.rowid"""
        old = OLD_STARTER_KEY if card.name == STARTER_NAME else None
        with self._database() as database:
            wanted = {"model": _model_key(card), "old": old, "only": only and str(only)}
            rows = database.execute(query, wanted).fetchall()
        return [_entry(*row) for row in rows]

    def entry(self, path: Path, card: ModelCard) -> Entry:
        """A slide's entry, or a blank one if it is not listed."""
        unlisted = Entry(path, Input.at(path).name)
        return next(iter(self.entries(card, path)), unlisted)

    def record(
        self, entry: Entry, card: ModelCard, result: Prediction, made_from: str | None
    ) -> None:
        """Store a whole slide's result. `made_from` is its fingerprint from before the run."""
        self.add([entry.path])
        listed = self.entry(entry.path, card)
        # A run that began before the resolution was changed no longer counts.
        if listed.mpp != entry.mpp or _is_worse(result, listed):
            return
        result = listed.named(result)
        lasting = tuple(note for note in result.notes if note.code not in CALL_CODES)
        row = json.dumps(score_row(replace(result, notes=lasting)))
        key = (str(entry.path), _model_key(card))
        # The row goes first, so that a crash cannot leave it beside a file that differs.
        with self._database() as database:
            database.execute("DELETE FROM results WHERE path = ? AND model = ?", key)
        write_result(result, self._result_file(entry.path, _model_key(card)))
        with self._database() as database:
            database.execute(
                "INSERT OR REPLACE INTO results (path, model, mpp, stamp, scores) "
                "VALUES (?, ?, ?, ?, ?)",
                (*key, entry.mpp, made_from, row),
            )

    def result(self, entry: Entry, card: ModelCard) -> Prediction | None:
        """The stored result, with the calls for the slide's organ. None if it has none."""
        if entry.scores is None or entry.scores["status"] == Status.FAILED:
            return None
        return self._read(entry, _model_key(card))

    def old_starter_result(self, entry: Entry) -> Prediction | None:
        """The result that the withdrawn starter model left, if any."""
        return self._read(entry, OLD_STARTER_KEY) if entry.has_old_starter_result else None

    def _read(self, entry: Entry, model_key: str, *, with_tiles: bool = True) -> Prediction:
        result = read_result(self._result_file(entry.path, model_key), with_tiles=with_tiles)
        return for_organ(result, entry.organ)

    def _result_file(self, path: Path, model_key: str) -> Path:
        return self._folder / _key(str(path)) / f"{model_key}.h5"

    def export(self, card: ModelCard, out: Path | str) -> int:
        """Write `scores.csv` and `descriptors.csv`, and return the number of slides in them.

        Results of the old starter get tables of their own, in a subfolder.
        """
        entries = self.entries(card)
        current = [entry for entry in entries if entry.scores]
        old = [entry for entry in entries if entry.has_old_starter_result]
        if not current and not old:
            raise TiraError("No slide in the worklist has a result with this model yet.")
        self._write_tables(current, _model_key(card), Path(out))
        self._write_tables(old, OLD_STARTER_KEY, Path(out, OLD_STARTER_FOLDER))
        return len({entry.path for entry in current + old})

    def _write_tables(self, entries: list[Entry], model_key: str, out: Path) -> None:
        if results := [self._read(entry, model_key, with_tiles=False) for entry in entries]:
            write_rows(map(score_row, results), out / SCORES_FILE)
            write_rows(map(descriptor_row, results), out / DESCRIPTORS_FILE)

    def recent_models(self) -> list[str]:
        """Model folders, the last used first. An empty name is the starter model."""
        with self._database() as database:
            query = "SELECT folder FROM models ORDER BY rowid DESC LIMIT ?"
            return [folder for (folder,) in database.execute(query, (_RECENT_MODELS,))]

    def use_model(self, folder: str) -> None:
        """Put a model folder first among the recent ones."""
        with self._database() as database:
            database.execute("INSERT OR REPLACE INTO models VALUES (?)", (folder,))


def _is_worse(result: Prediction, listed: Entry) -> bool:
    """Whether this is a failure or a partial result, and the stored one has more tiles."""
    if not (result.is_partial or result.status == Status.FAILED):
        return False
    tiles = listed.scores["tiles"] if listed.scores else 0
    return listed.is_finished or result.tiling.count < tiles


def _entry(
    path: str, name: str, mpp: float | None, organ: str | None, *stored: str | None
) -> Entry:
    """`stored` is the fingerprint and the row of the model's result, then the old starter's."""
    ours, old = _valid_row(Path(path), *stored[:2]), _valid_row(Path(path), *stored[2:])
    return Entry(Path(path), name, mpp, ours, organ, bool(old and old["status"] != Status.FAILED))


def _valid_row(path: Path, made_from: str | None, text: str | None) -> dict[str, Any] | None:
    """A stored row of scores, unless the slide has changed since it had that fingerprint."""
    if text is None or has_changed(path, todays_fingerprint(path, made_from)):
        return None
    return todays_row(json.loads(text))


def _key(text: str) -> str:
    return fingerprint(text)[:20]


def _model_key(card: ModelCard) -> str:
    """The fingerprint of all in a model's card that a stored result depends on.

    Results are stored under it, so a new item may be added only for cards that could not exist
    before. Otherwise users would no longer find their results.
    """
    main, *others = (task.rule_out and task.rule_out.threshold for task in card.tasks.values())
    thresholds = [task.threshold for task in card.tasks.values()]
    items = [card.weights_id, card.pooled_tissue, thresholds, [card.min_tumor_mm2, main]]
    if card.outputs != DEFAULT_TASKS or any(other is not None for other in others):
        items += [card.outputs, others]
    return _key(json.dumps(items))

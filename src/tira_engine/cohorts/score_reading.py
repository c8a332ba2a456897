"""Reading a score table: which tasks it has, their probabilities and their thresholds."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from tira_engine.cohorts.labels import PATIENT_COLUMNS, SLIDE_COLUMNS, Labels, is_normal_tissue
from tira_engine.cohorts.score_rows import patients_of_rows, why_unscored
from tira_engine.cohorts.scores import ENRICHMENT, ScoredCohort
from tira_engine.core.arrays import Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.names import simplified
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS, task_named
from tira_engine.models.card import MODEL_FILE, read_model_card
from tira_engine.models.records import own_records, records_file
from tira_engine.tables.table import Table, TableSource, read_table

# What other programs call their one score.
_PLAIN_SCORE_COLUMNS = ("prob", "probability", "score")
_MSI_SCORE_COLUMNS = ("msi score", "msi probability")


def scored_tasks(source: TableSource) -> tuple[str, ...]:
    """The tasks that a score table names, in the order of its columns.

    Those are `msi`, `tmb`, and each column `NAME` that has a `NAME_threshold`. There are none
    if the table calls its score just `prob` or the like.
    """
    table = _opened(source, DEFAULT_TASKS)
    return () if _unnamed_score(table, DEFAULT_TASKS) else _tasks_in(table)


def read_score_table(source: TableSource, labels: Labels) -> ScoredCohort:
    """Read the scores of the labels' tasks, and give each row to its patient."""
    table = _opened(source, labels.tasks)
    names = table.cells[table.find(*SLIDE_COLUMNS) or table.require(*PATIENT_COLUMNS)]
    if names.duplicated().any():
        raise table.error(names.index[names.duplicated()][0], str(names.name), "is listed twice")
    columns = _score_columns(table, labels.tasks)
    tasks = tuple(columns)
    frame = _numbers(table, columns).assign(slide=names)
    patients, namesakes = patients_of_rows(table, names, frame[tasks[0]], labels)
    frame["patient"] = [patient.id if patient else "" for patient in patients]
    frame[ENRICHMENT] = _enrichment(source, table, names)
    scored, matched = frame[list(tasks)].notna().any(axis=1), frame["patient"] != ""
    if status := table.find("status"):
        scored &= table.cells[status].map(simplified) == "ok"
    if not scored.any():
        text = f"No scored row is in {table.name}: all are blank, or their status is not ok."
        raise TiraError(Note("no_scored_rows", text))
    normal = names.map(is_normal_tissue)
    used = scored & matched & ~normal & ~namesakes
    if not used.any():
        text = (
            f"No scored row of {table.name} belongs to a labelled patient. A name such as "
            f"'{names.iloc[0]}' must begin with an id such as '{next(iter(labels.patients))}'."
        )
        raise TiraError(Note("no_labelled_rows", text))
    model, organ = table.find("model_id"), table.find("organ")
    model_ids = frozenset(table.cells[model][scored] if model else ())
    if len(model_ids) > 1:
        text = f"{table.name} mixes the scores of several models. Give each a table of its own."
        raise TiraError(Note("mixed_models", text))
    return ScoredCohort(
        name=table.name,
        tasks=tasks,
        patients={patient.id: patient for patient in patients if patient},
        slides=frame[used],
        thresholds=_thresholds(table, tasks),
        model_ids=model_ids,
        unmatched=tuple(names[~matched & ~namesakes]),
        unscored=tuple(names[~scored]),
        normal=tuple(names[normal]),
        is_out_of_fold=table.find("fold") is not None,
        organs=frozenset(table.cells[organ][used]) - {""} if organ and model else frozenset(),
        namesakes=tuple(names[namesakes]),
        patients_without_score=why_unscored(table, frame, used, namesakes, labels),
        is_by_patient=_is_by_patient(table, names, used),
    )


def held_out_table(model_folder: Path) -> Path:
    """The `out_of_fold.csv` of this very model. Records that are missing are an error."""
    card = read_model_card(model_folder)
    found = next(own_records(model_folder, card.name, card.weights_id), None)
    if found is None:
        place = records_file(model_folder).parent
        text = f"The model's records are not beside it. Put them in {place}."
        raise TiraError(Note("no_records", text, folder=str(model_folder)))
    return found[0]


def _opened(source: TableSource, tasks: Sequence[str]) -> Table:
    """A model folder stands for the held-out scores in its records."""
    if not isinstance(source, pd.DataFrame) and Path(source, MODEL_FILE).is_file():
        source = held_out_table(Path(source))
    return read_table(source, (*SLIDE_COLUMNS, *PATIENT_COLUMNS, *tasks, "status"))


def _tasks_in(table: Table) -> tuple[str, ...]:
    tasks = []
    for column in table.cells.columns:
        if simplified(column) in DEFAULT_TASKS:
            tasks.append(simplified(column))
        elif f"{column}_threshold" in table.cells and column not in _PLAIN_SCORE_COLUMNS:
            # Another program's table may have a threshold for something that is no task.
            with suppress(TiraError):
                tasks.append(task_named(column).name)
    return tuple(dict.fromkeys(tasks))


def _unnamed_score(table: Table, tasks: tuple[str, ...]) -> str | None:
    """The column of another program's score, such as `prob`, if it can only be the main task's."""
    main = tasks[0]
    could_be_another = len(tasks) > 1 and tasks != DEFAULT_TASKS
    if table.find(main) or could_be_another or set(_tasks_in(table)) - {"tmb"}:
        return None
    return table.find(*_PLAIN_SCORE_COLUMNS, *(_MSI_SCORE_COLUMNS if main == "msi" else ()))


def _score_columns(table: Table, tasks: tuple[str, ...]) -> dict[str, str]:
    """The column of each of these tasks that the table scores. It must score at least one."""
    found = {task: table.find(task) for task in tasks}
    found[tasks[0]] = found[tasks[0]] or _unnamed_score(table, tasks)
    if not any(found.values()):
        scored = ", ".join(_tasks_in(table))
        has = f"It has scores for {scored}." if scored else f"It has: {table.column_list()}."
        text = f"{table.name} has no column '{tasks[0]}'. {has}"
        raise TiraError(Note("no_scores_for_task", text, task=tasks[0]))
    return {task: column for task, column in found.items() if column}


def _numbers(table: Table, columns: dict[str, str]) -> pd.DataFrame:
    """Each row's probabilities, its weight in a patient's mean, and its marks."""
    frame = pd.DataFrame(index=table.cells.index)
    for task, column in columns.items():
        frame[task] = table.numbers(column)
        if len(outside := frame.index[(frame[task] < 0) | (frame[task] > 1)]):
            raise table.error(outside[0], column, "is not a probability between 0 and 1")
    optional = ("partial", "trained_on", *(f"{task}_slide_mean" for task in columns))
    weight = np.nan_to_num(table.optional_numbers("tiles_total"), nan=1).clip(min=1)
    return frame.assign(weight=weight, **{name: table.optional_numbers(name) for name in optional})


def _is_by_patient(table: Table, names: "pd.Series[str]", used: "pd.Series[bool]") -> bool:
    """Whether some row may be a patient's score over several slides."""
    patient = table.find(*PATIENT_COLUMNS)
    if patient and (counts := table.find("slides")):
        return not (table.cells[counts][used] == "1").all()
    is_named_by_patient = patient is not None and names.equals(table.cells[patient])
    return is_named_by_patient and (names.name == patient or table.find("fold") is not None)


def _thresholds(table: Table, tasks: Sequence[str]) -> dict[str, float]:
    """Each task's threshold for a patient's score, where all rows give the same."""
    given = {
        task: table.optional_numbers(table.find(f"{task}_patient_threshold") or f"{task}_threshold")
        for task in tasks
    }
    distinct = {task: np.unique(values[~np.isnan(values)]) for task, values in given.items()}
    return {task: float(values[0]) for task, values in distinct.items() if len(values) == 1}


def _enrichment(source: TableSource, scores: Table, names: "pd.Series[str]") -> Floats:
    """Each row's interface enrichment: from the `descriptors.csv` beside a `scores.csv`, if any."""
    if not isinstance(source, pd.DataFrame) and Path(source).name == "scores.csv":
        beside = Path(source).with_name("descriptors.csv")
        if beside.is_file():
            table = read_table(beside, ("slide", ENRICHMENT))
            slides = table.cells[table.require("slide")]
            values = dict(zip(slides, table.optional_numbers(ENRICHMENT), strict=True))
            return np.array([values.get(name, np.nan) for name in names])
    return scores.optional_numbers(ENRICHMENT)

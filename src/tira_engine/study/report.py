"""A study's tables and figures as files, and as one page that needs no network."""

import base64
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from tira_engine.core.tasks import task_named
from tira_engine.evaluation.plots import save_figure
from tira_engine.export.report import REPORT_FILE, TEMPLATES
from tira_engine.models.card import read_model_card
from tira_engine.storage.files import write_text
from tira_engine.storage.own_files import (
    claim,
    csv_rows,
    holds,
    is_claimed,
    make_way,
    require_replaceable,
)
from tira_engine.study.paper_figures import StudyFigure
from tira_engine.study.paper_tables import StudyTable
from tira_engine.study.results import Results, variant_name
from tira_engine.tables.table import write_table

_METRIC_NAMES = {"ece": "ECE", "brier": "Brier"}
# The files of a study whose names a user might have chosen too.
_COMMON_NAMES = ("metrics.csv", "patients.csv", "models.csv", REPORT_FILE)
Grid = list[list[str]]


def write_study(
    results: Results,
    tables: Sequence[StudyTable],
    figures: Sequence[StudyFigure],
    notes: Sequence[str],
    out: Path,
) -> Path:
    """Write everything, and return the report. A table that is no longer made is removed."""
    tables = [*tables, _patients(results), _models(results, out)]
    parts: list[StudyTable | StudyFigure] = [*tables, *figures]
    paths = [out / f"{part.name}.{suffix}" for part in parts for suffix in ("csv", "png")]
    for path in (*(out / name for name in _COMMON_NAMES), *paths):
        make_way(path, _looks_ours)
    # Tables are named for their tasks, so those of an earlier study may have other names.
    for path in (*paths, *filter(is_claimed, list(out.glob("table_*.csv")))):
        path.unlink(missing_ok=True)
    write_table(results.metrics, out / "metrics.csv")
    pictures = {}
    for part in parts:
        if not part.rows.empty:
            write_table(part.rows, out / f"{part.name}.csv")
        if isinstance(part, StudyFigure) and part.figure is not None:
            save_figure(part.figure, path := out / f"{part.name}.png")
            pictures[part.name] = base64.b64encode(path.read_bytes()).decode()
    page = TEMPLATES.get_template("study.html").render(
        plan=results.plan,
        tables=[(table, _grid(table)) for table in tables],
        figures=[(figure, pictures.get(figure.name)) for figure in figures],
        notes=notes,
    )
    write_text(out / REPORT_FILE, page)
    for path in filter(Path.exists, (*paths, out / "metrics.csv", out / REPORT_FILE)):
        claim(path)
    return out / REPORT_FILE


def require_room(out: Path) -> None:
    """Refuse, before any training, a folder where the study would replace a file of the user's."""
    for name in _COMMON_NAMES:
        require_replaceable(out / name, _looks_ours)


def _looks_ours(path: Path) -> bool:
    """Whether a study wrote this file, judging by its content and the runs beside it."""
    if not path.with_name("runs").is_dir():
        return False
    if path.suffix == ".html":
        return holds(path, b"numbered like those of the TIRA")
    if path.suffix == ".png":
        return holds(path, b"Matplotlib")
    header = next(iter(csv_rows(path)), [])
    is_numbered = path.name.startswith(("table_", "figure_"))
    return "encoder" in header or (is_numbered and bool({"model", "descriptor"} & set(header)))


def _patients(results: Results) -> StudyTable:
    columns = ["encoder", "cohort", "task", "patients", "positives"]
    return StudyTable("patients", "Patients", results.metrics[columns].drop_duplicates())


def _models(results: Results, out: Path) -> StudyTable:
    rows = [
        {
            "encoder": run.transfer.encoder,
            "source": run.transfer.source,
            "model": variant_name(run.variant),
            "model_id": read_model_card(run.model_folder).weights_id,
            "folder": run.model_folder.relative_to(out).as_posix(),
        }
        for run in results.runs
        if not run.validation
    ]
    return StudyTable("models", "Models, for tira view --model", pd.DataFrame(rows))


def _text(row: Mapping[Hashable, object], column: Hashable) -> str:
    """One cell as the report shows it."""
    value = row[column]
    if isinstance(value, float):
        return "" if pd.isna(value) else f"{value:.3f}"
    if column == "task":
        return task_named(str(value)).label
    return _METRIC_NAMES.get(str(value), str(value)) if column == "metric" else str(value)


def _grid(table: StudyTable) -> Grid:
    """The table as the report lays it out: a header, and then rows of text."""
    if table.rows.empty:
        return []
    records = table.rows.to_dict("records")
    if not table.across:
        return [list(table.rows.columns), *([_text(row, key) for key in row] for row in records)]
    cells: dict[tuple[str, ...], dict[str, str]] = {}
    for row in records:
        spread = "" if pd.isna(row["low"]) else f"\n({row['low']:.3f} to {row['high']:.3f})"
        line = cells.setdefault(tuple(_text(row, key) for key in table.down), {})
        line["\n".join(_text(row, key) for key in table.across)] = _text(row, "value") + spread
    found = list(dict.fromkeys(column for line in cells.values() for column in line))
    groups = [column.split("\n")[0] for column in found]
    columns = sorted(found, key=lambda column: groups.index(column.split("\n")[0]))
    body = ([*keys, *(line.get(column, "") for column in columns)] for keys, line in cells.items())
    return [[*table.down, *columns], *body]

"""Giving each row of a score table to a patient, and saying why a patient has no score."""

from collections import defaultdict

import pandas as pd

from tira_engine.cohorts.labels import (
    PATIENT_COLUMNS,
    Labels,
    Patient,
    is_normal_tissue,
    patient_id,
)
from tira_engine.core.names import folder_key, is_numbered, simplified, unnumbered
from tira_engine.slides.readers import PICTURE_SUFFIXES
from tira_engine.storage.places import file_name
from tira_engine.tables.table import Table


def patients_of_rows(
    table: Table, names: "pd.Series[str]", scores: "pd.Series[float]", labels: Labels
) -> tuple[list[Patient | None], "pd.Series[bool]"]:
    """Each row's patient, and which rows cannot be tied to one because slides shared a name.

    A `patient` column was stated by the user, so it must match an id exactly. Without one, the
    slide's name must begin with its patient's id, and a name such as `001 (2)` is nobody's.
    """
    stated = _texts(table, *PATIENT_COLUMNS)
    stated = stated.where(stated != names, "")
    patients = [
        _stated_patient(owner, name, labels) if owner else labels.patient_of(name)
        for owner, name in zip(stated, names, strict=True)
    ]
    is_tied = pd.Series([patient is not None for patient in patients], names.index)
    is_loose = names.map(is_numbered) & ~is_tied & (stated == "")
    contested = _contested_names(table, names[names.map(is_numbered) & ~is_tied], names, scores)
    return patients, is_loose | (names.isin(contested) & (stated == ""))


def _stated_patient(owner: str, name: str, labels: Labels) -> Patient | None:
    """The stated patient; or the slide's own, in a label table that lists only slides."""
    return labels.exactly(patient_id(owner)) or labels.exactly(name)


def _contested_names(
    table: Table, numbered: "pd.Series[str]", names: "pd.Series[str]", scores: "pd.Series[float]"
) -> set[str]:
    """Names such as `001`, where `001 (2)` is a different slide that had the same name.

    Which of the two kept the plain name was chance, so neither can be given to patient 001. A copy
    or a picture of the same slide casts no such doubt.
    """
    sources = [file_name(source).casefold() for source in _texts(table, "source")]
    rows = dict(zip(map(folder_key, names), zip(names, sources, scores, strict=True), strict=True))
    contested = set()
    for name in numbered:
        _, source, score = rows[folder_key(name)]
        if source and (plain := rows.get(folder_key(unnumbered(name)))):
            plain_name, plain_source, plain_score = plain
            is_picture = source.endswith(PICTURE_SUFFIXES) and source != plain_source
            if not is_picture and score != plain_score:
                contested.add(plain_name)
    return contested


def why_unscored(
    table: Table,
    rows: pd.DataFrame,
    used: "pd.Series[bool]",
    namesakes: "pd.Series[bool]",
    labels: Labels,
) -> dict[str, str]:
    """Why each labelled patient who has none of the `used` rows is without a score."""
    statuses = _texts(table, "status").map(lambda text: "" if simplified(text) == "ok" else text)
    given = zip(_texts(table, "reason"), statuses, strict=True)
    reasons = defaultdict(list)
    for line, (code, status) in zip(rows.index, given, strict=True):
        name, why = rows["slide"][line], code or status or "its score is blank"
        why = "normal tissue" if is_normal_tissue(name) else why
        why = "shares its name with another slide" if namesakes[line] else why
        reasons[rows["patient"][line]].append(f"{name}: {why}")
    scored = set(rows["patient"][used])
    return {
        patient.id: "; ".join(reasons[patient.id]) or "no row"
        for patient in labels.patients.values()
        if patient.id not in scored and patient.labels
    }


def _texts(table: Table, *aliases: str) -> "pd.Series[str]":
    """A column that may be absent, and is then blank."""
    column = table.find(*aliases)
    return table.cells[column] if column else pd.Series("", table.cells.index, dtype=str)

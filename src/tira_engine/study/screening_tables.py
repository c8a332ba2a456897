"""A study's versions of the paper's Tables 1, S1 and S2. They have no effect on training."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tira_engine.cohorts.measurements import read_descriptors
from tira_engine.core.names import safe_name
from tira_engine.core.progress import OnProgress, track
from tira_engine.evaluation.screening import correlate, read_expression
from tira_engine.storage.fingerprint import work_fingerprint
from tira_engine.study.inputs import Inputs
from tira_engine.study.paper_tables import StudyTable
from tira_engine.study.plan import Plan
from tira_engine.study.runs import file_listing
from tira_engine.tables.table import write_table
from tira_engine.topology.names import DESCRIPTORS
from tira_engine.training.data import TrainingData

_NEEDS = "It needs a [screening] section, and a tissue classifier for the encoder."


def screening_tables(
    plan: Plan, inputs: Inputs, out: Path, on_progress: OnProgress
) -> Iterator[StudyTable]:
    """A table for each encoder. It is empty if that encoder's features cannot be screened."""
    for index, encoder in enumerate(plan.encoders):
        number, rows = f"S{index}" if index else "1", pd.DataFrame()
        if plan.screening and (data := screened_data(plan, inputs, encoder)):
            measured = _descriptors(data, descriptors_file(data, encoder, out), on_progress)
            rows = correlate(measured, read_expression(plan.screening.genes))
        yield StudyTable(
            f"table_{number.lower()}_screening",
            f"Table {number}. Spearman correlation of the descriptors with immune genes, {encoder}",
            rows,
            needs=_NEEDS,
        )


def screened_data(plan: Plan, inputs: Inputs, encoder: str) -> TrainingData | None:
    """The cohort to screen, if the study names one and the encoder has a tissue classifier."""
    data = inputs.data(encoder, (plan.screening.cohort,)) if plan.screening else None
    return data if data and data.tissue else None


def descriptors_file(data: TrainingData, encoder: str, out: Path) -> Path:
    """Where the screened patients' descriptors are kept, so that they are computed only once."""
    name = work_fingerprint(file_listing(data.cohort.cases), data.identity())[:8]
    return out / "runs" / safe_name(encoder) / f"descriptors-{name}.csv"


def _descriptors(data: TrainingData, path: Path, on_progress: OnProgress) -> pd.DataFrame:
    cases, names = data.cohort.cases, tuple(DESCRIPTORS)
    if not path.is_file():
        listed = track(cases, "Describing patients", on_progress)
        values = [data.targets(case, data.bags(case), names) for case in listed]
        ids = [case.patient.id for case in cases]
        write_table(pd.DataFrame(values, ids, list(names)).reset_index(names="patient"), path)
    return read_descriptors(path, data.cohort.labels(), names)

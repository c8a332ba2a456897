"""The equivalents of Tables 1, S1 and S2. They are reported, and choose nothing for training."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tira_engine.cohorts.labels import labels_of
from tira_engine.cohorts.measurements import read_descriptors
from tira_engine.core.names import safe_name
from tira_engine.core.progress import OnProgress, track
from tira_engine.evaluation.screening import correlate, read_expression
from tira_engine.storage.cache import key_of
from tira_engine.study.inputs import Inputs
from tira_engine.study.paper_tables import StudyTable
from tira_engine.study.plan import Plan
from tira_engine.study.runs import file_stamps
from tira_engine.tables.table import write_table
from tira_engine.topology.names import DESCRIPTORS
from tira_engine.training.data import TrainingData

_NEEDS = "It needs a [screening] section, and a tissue classifier for the encoder."


def screening_tables(
    plan: Plan, inputs: Inputs, out: Path, on_progress: OnProgress
) -> Iterator[StudyTable]:
    for index, encoder in enumerate(plan.encoders):
        number, rows = f"S{index}" if index else "1", pd.DataFrame()
        if plan.screening and (data := inputs.data(encoder, (plan.screening.cohort,))).tissue:
            measured = _descriptors(data, out / "runs" / safe_name(encoder), on_progress)
            rows = correlate(measured, read_expression(plan.screening.genes))
        yield StudyTable(
            f"table_{number.lower()}_screening",
            f"Table {number}. Spearman correlation of the descriptors with immune genes, {encoder}",
            rows,
            needs=_NEEDS,
        )


def _descriptors(data: TrainingData, folder: Path, on_progress: OnProgress) -> pd.DataFrame:
    cases, names = data.cohort.cases, tuple(DESCRIPTORS)
    ids = [case.patient.id for case in cases]
    path = folder / f"descriptors-{key_of(file_stamps(cases), data.identity())[:8]}.csv"
    if not path.is_file():
        listed = track(cases, "Describing patients", on_progress)
        values = [data.targets(case, data.bags(case), names) for case in listed]
        write_table(pd.DataFrame(values, ids, list(names)).reset_index(names="patient"), path)
    return read_descriptors(path, labels_of(ids), names)

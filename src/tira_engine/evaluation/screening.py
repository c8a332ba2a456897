"""Screening descriptors against immune gene expression (S24, S25)."""

from pathlib import Path

import pandas as pd

from tira_engine.cohorts.label_table import patient_ids, without_normal_tissue
from tira_engine.cohorts.labels import PATIENT_COLUMNS, labels_of
from tira_engine.cohorts.measurements import by_patient
from tira_engine.core.errors import TiraError
from tira_engine.core.names import simplified
from tira_engine.tables.table import read_table
from tira_engine.topology.names import DESCRIPTORS

GENES = ("CD8A", "CD3E", "FOXP3", "PRF1", "PDCD1")
MIN_MEAN_RHO = 0.10
_FEWEST_PATIENTS = 10


def select(correlations: pd.DataFrame) -> pd.DataFrame:
    """Add each descriptor's mean correlation over the genes, and whether that keeps it."""
    mean = correlations.mean(axis=1, skipna=False)
    return correlations.assign(mean_rho=mean, selected=(mean.round(12) > MIN_MEAN_RHO).astype(int))


def screen(descriptors: Path | str, genes: Path | str) -> pd.DataFrame:
    """Spearman correlations of each descriptor with each immune gene that the table has."""
    expression = read_expression(genes)
    return correlate(_measured(descriptors, list(expression.index)), expression)


def correlate(descriptors: pd.DataFrame, expression: pd.DataFrame) -> pd.DataFrame:
    """The screening table, from two frames that are indexed by patient."""
    measured = descriptors[descriptors.index.isin(expression.index)]
    if len(measured) < _FEWEST_PATIENTS:
        raise TiraError(
            f"Only {len(measured)} patients have both descriptors and expression, and "
            f"{_FEWEST_PATIENTS} are needed. A slide's name must begin with its patient's id."
        )
    joined = measured.join(expression)
    correlations = joined.corr("spearman").loc[list(measured), list(expression)]
    return select(correlations).assign(patients=measured.count()).reset_index(names="descriptor")


def read_expression(path: Path | str) -> pd.DataFrame:
    table = without_normal_tissue(read_table(path, (*PATIENT_COLUMNS, *GENES)))
    aliases = {gene: (gene, f"{gene} rnaseq", f"{gene} expression") for gene in GENES}
    columns = {gene: column for gene in GENES if (column := table.find(*aliases[gene]))}
    if not columns:
        raise TiraError(f"{table.name} has no column for any of {', '.join(GENES)}.")
    values = {gene: table.numbers(column) for gene, column in columns.items()}
    return pd.DataFrame(values, index=patient_ids(table)).groupby(level=0).mean()


def _measured(path: Path | str, ids: list[str]) -> pd.DataFrame:
    table = read_table(path, ("slide", *PATIENT_COLUMNS, *DESCRIPTORS))
    return by_patient(table, {name: table.require(name) for name in DESCRIPTORS}, labels_of(ids))


def read_selection(path: Path | str) -> tuple[str, ...]:
    """The descriptors that a screening table keeps."""
    table = read_table(path, ("descriptor", "selected"))
    kept = table.cells[table.require("descriptor")][table.numbers(table.require("selected")) == 1]
    names = {simplified(name): name for name in DESCRIPTORS}
    for line in kept.index[~kept.map(simplified).isin(names)]:
        raise table.error(line, str(kept.name), "is not one of the 18 descriptors")
    if kept.empty:
        raise TiraError(f"{table.name} selects no descriptor.")
    return tuple(dict.fromkeys(names[simplified(name)] for name in kept))

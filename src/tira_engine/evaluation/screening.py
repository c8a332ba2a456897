"""Choosing the descriptors that go with immune gene expression (the paper's Eq. S24 and S25)."""

from collections.abc import Iterable

import pandas as pd

from tira_engine.cohorts.label_table import patient_ids, without_normal_tissue
from tira_engine.cohorts.labels import PATIENT_COLUMNS, labels_of
from tira_engine.cohorts.measurements import by_patient
from tira_engine.core.errors import TiraError
from tira_engine.core.names import simplified
from tira_engine.core.notes import Note
from tira_engine.tables.table import TableSource, read_table
from tira_engine.topology.names import DESCRIPTORS

GENES = ("CD8A", "CD3E", "FOXP3", "PRF1", "PDCD1")
MIN_MEAN_RHO = 0.10
_FEWEST_PATIENTS = 10


def select(correlations: pd.DataFrame) -> pd.DataFrame:
    """Add each descriptor's mean correlation over the genes, and whether that keeps it."""
    mean = correlations.mean(axis=1, skipna=False)
    return correlations.assign(mean_rho=mean, selected=(mean.round(12) > MIN_MEAN_RHO).astype(int))


def screen(descriptors: TableSource, genes: TableSource) -> pd.DataFrame:
    """Correlate each descriptor with the immune genes, to choose stage 1 targets.

    Args:
        descriptors: A `descriptors.csv` from a prediction, or such a DataFrame.
        genes: A table with a patient column and any of CD8A, CD3E, FOXP3, PRF1 and PDCD1.

    Returns:
        A row for each descriptor: its Spearman correlation with each gene, their `mean_rho`, and
        `selected`, which is 1 where that mean is above 0.10.

    Raises:
        TiraError: If there is no gene, or fewer than 10 patients are in both tables.
    """
    expression = read_expression(genes)
    return correlate(_measured(descriptors, list(expression.index)), expression)


def correlate(descriptors: pd.DataFrame, expression: pd.DataFrame) -> pd.DataFrame:
    """The screening table, from two frames that are indexed by patient."""
    measured = descriptors.loc[shared_patients(descriptors.index, expression)]
    joined = measured.join(expression)
    correlations = joined.corr("spearman").loc[list(measured), list(expression)]
    return select(correlations).assign(patients=measured.count()).reset_index(names="descriptor")


def shared_patients(ids: Iterable[str], expression: pd.DataFrame) -> list[str]:
    """Those of these patients who have expression values. Too few to correlate are an error."""
    shared = [name for name in ids if name in expression.index]
    if len(shared) < _FEWEST_PATIENTS:
        text = (
            f"Only {len(shared)} patients have both descriptors and expression, and "
            f"{_FEWEST_PATIENTS} are needed. A slide's name must begin with its patient's id."
        )
        raise TiraError(Note("too_few_to_screen", text, patients=len(shared)))
    return shared


def read_expression(path: TableSource) -> pd.DataFrame:
    """The immune genes that a table has, with a row for each patient."""
    table = without_normal_tissue(read_table(path, (*PATIENT_COLUMNS, *GENES)))
    aliases = {gene: (gene, f"{gene} rnaseq", f"{gene} expression") for gene in GENES}
    columns = {gene: column for gene in GENES if (column := table.find(*aliases[gene]))}
    if not columns:
        text = f"{table.name} has no column for any of {', '.join(GENES)}."
        raise TiraError(Note("no_genes", text))
    values = {gene: table.numbers(column) for gene, column in columns.items()}
    return pd.DataFrame(values, index=patient_ids(table)).groupby(level=0).mean()


def _measured(path: TableSource, ids: list[str]) -> pd.DataFrame:
    table = read_table(path, ("slide", *PATIENT_COLUMNS, *DESCRIPTORS))
    return by_patient(table, {name: table.require(name) for name in DESCRIPTORS}, labels_of(ids))


def read_selection(path: TableSource) -> tuple[str, ...]:
    """The descriptors that a screening table keeps."""
    table = read_table(path, ("descriptor", "selected"))
    kept = table.cells[table.require("descriptor")][table.numbers(table.require("selected")) == 1]
    names = {simplified(name): name for name in DESCRIPTORS}
    if len(unknown := kept.index[~kept.map(simplified).isin(names)]):
        raise table.error(unknown[0], str(kept.name), "is not one of the 18 descriptors")
    if kept.empty:
        raise TiraError(Note("nothing_selected", f"{table.name} selects no descriptor."))
    return tuple(dict.fromkeys(names[simplified(name)] for name in kept))

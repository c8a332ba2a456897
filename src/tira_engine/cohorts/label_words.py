"""The names that label columns go by, and what the words and numbers in them mean.

A label that is not understood is an error. Taking it for a negative would train a wrong model
without a sign of it.
"""

import re

import numpy as np

from tira_engine.core.errors import TiraError
from tira_engine.core.names import simplified
from tira_engine.core.notes import Note
from tira_engine.core.tasks import TMB_HIGH_PER_MB
from tira_engine.tables.table import Table, is_missing

_COLUMNS = {
    "msi": (
        *("msi", "msi status", "is msih", "msi-h", "msi label", "subtype"),
        *("msi mantis score", "msi score mantis", "msisensor score", "msi score"),
    ),
    "tmb": (
        *("tmb", "tmb (nonsynonymous)", "tmb status", "tmb class", "tmb-h", "tmb (mut/mb)"),
        "tumor mutational burden",
    ),
}
_COLUMN_ENDINGS = ("status", "label", "mutation", "mutation status", "mutated", "mutant")


def _meanings(yes: str, no: str) -> dict[str, bool]:
    return dict.fromkeys(yes.split(), True) | dict.fromkeys(no.split(), False)


# The words are in lower case, without spaces or punctuation.
_PLAIN_WORDS = _meanings("true yes positive pos high", "false no negative neg low")
_WORDS = {
    "msi": _PLAIN_WORDS
    | _meanings(
        "msih msi msihigh dmmr mmrd deficient instable unstable",
        "mss msil msilow nonmsih mssmsil msilmss pmmr mmrp proficient stable",
    ),
    "tmb": _PLAIN_WORDS | _meanings("tmbh tmbhigh", "tmbl tmblow"),
}
_WORDS_OF_OTHER_TASKS = _PLAIN_WORDS | _meanings(
    "y mutant mutated mut present detected amplified altered driver",
    "n wildtype wt nonmutant nonmutated notmutated unmutated absent notdetected notamplified "
    "nonamplified unaltered notaltered nodriver",
)
_EXAMPLES = {"msi": "MSI-H, MSI-L, MSS", "tmb": "mutations/Mb, high, low"}
_OTHER_EXAMPLES = "yes, no, positive, negative, mutant, wild type"

_ZERO_OR_ONE = re.compile(r"[01]([.,]0+)?")
# As in "MSI-" and "?positive". A word processor may have made the minus a dash.
_REVERSED_OR_DOUBTED = re.compile(r"[-\u2010-\u2015\u2212]\)?$|\?")
# TCGA's molecular subtypes, such as COAD_MSI or UCEC_CN_LOW.
_SUBTYPE = re.compile(r"[A-Z]{3,4}_(MSI|CIN|GS|POLE|EBV|CN_LOW|CN_HIGH)", re.IGNORECASE)


def column_names(task: str) -> tuple[str, ...]:
    """The names by which a task's label column is recognized, beginning with the task's own."""
    others = (task, f"is {task}", *(f"{task} {ending}" for ending in _COLUMN_ENDINGS))
    return _COLUMNS.get(task, others)


def read_label_column(
    table: Table, column: str, task: str, cutoff: float | None = None
) -> list[bool | None]:
    """Each row's label, or None where it is unknown.

    With a `cutoff`, the column holds numbers, and those from the cutoff up are positive. Numbers
    of TMB are mutations/Mb, which have a standard cutoff.
    """
    cells = table.cells[column]
    if cutoff is None and not _holds_measurements(table, column):
        return [_meaning(table, line, column, task) for line in cells.index]
    if cutoff is None and task != "tmb":
        raise _needs_cutoff(table, column, task)
    values = table.numbers(column)
    if (values < 0).any():
        line = cells.index[values < 0][0]
        raise table.error(line, column, "is negative. Leave unknown values blank")
    cutoff = TMB_HIGH_PER_MB if cutoff is None else cutoff
    return [None if np.isnan(value) else bool(value >= cutoff) for value in values]


def _holds_measurements(table: Table, column: str) -> bool:
    """Whether a column has numbers other than 0 and 1, or is called a score."""
    numbers = (cell for cell in table.cells[column] if re.match(r"-?[.,]?\d", cell))
    return "score" in simplified(column) or not all(map(_ZERO_OR_ONE.fullmatch, numbers))


def _needs_cutoff(table: Table, column: str, task: str) -> TiraError:
    problem = f"{table.name}: column {column} holds a score, or numbers other than 0 and 1."
    if task == "msi":
        text = f"{problem} A score needs the cutoff from which a tumor is MSI-H."
        return TiraError(Note("msi_cutoff_needed", text, column=column))
    text = f"{problem} Give {task} as yes or no, in a column of its own."
    return TiraError(Note("label_not_yes_or_no", text, column=column, task=task))


def _meaning(table: Table, line: int, column: str, task: str) -> bool | None:
    cell = str(table.cells[column][line])
    if is_missing(cell):
        return None
    if _ZERO_OR_ONE.fullmatch(cell):
        return cell.startswith("1")
    if task == "msi" and (subtype := _SUBTYPE.fullmatch(cell)):
        # TCGA files a tumor that is both POLE and MSI under POLE, so its MSI label is unknown.
        return {"MSI": True, "POLE": None}.get(subtype[1].upper(), False)
    words, word = _WORDS.get(task, _WORDS_OF_OTHER_TASKS), simplified(cell)
    if task not in _WORDS and word not in words:
        # The task's name may lead the word, as in "BRAF mutant".
        word = word.removeprefix(simplified(task))
    if word in words and not _REVERSED_OR_DOUBTED.search(cell):
        return words[word]
    problem = f"is not a known label. Use {_EXAMPLES.get(task, _OTHER_EXAMPLES)}, 1, 0 or a blank"
    raise table.error(line, column, problem, "unknown_label")

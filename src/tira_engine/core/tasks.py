"""Tasks: the yes/no labels that a model predicts, such as MSI or a BRAF mutation.

A task is passed around by its name, which is also its column in `scores.csv`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note

DEFAULT_TASKS = ("msi", "tmb")
TMB_HIGH_PER_MB = 10.0

# Names that columns and maps have for other things, as `_plain` spells them.
_RESERVED = {
    *("slide", "slides", "slideid", "slidename", "filename", "file", "files", "source"),
    *("patient", "patientid", "case", "caseid", "cohort", "hospital", "fold", "weight"),
    *("status", "notes", "reason", "partial", "tiles", "tilestotal", "pieces", "tumormm2"),
    *("mpp", "mppsource", "precision", "model", "modelid", "trainedon", "outlined"),
    *("attention", "tissue", "interface", "flawed", "overview", "wholeslide"),
    *("organ", "organassumed", "interfaceenrichment", "interfaceenrichmentpooled"),
}
# A task's other columns are its name followed by one of these.
_SUFFIXES = ("sd", "low", "high", "call", "evidence", "patient", "slidemean", "label")


@dataclass(frozen=True)
class Task:
    """A yes/no label, and the words that are shown for it.

    Attributes:
        name: Its column in tables, and its key in a model's card and a result: "msi".
        label: Its name in headings and sentences: "MSI".
        positive: What a tumor with the label is called: "MSI-H".
    """

    name: str
    label: str
    positive: str


_BUILT_IN = {"msi": Task("msi", "MSI", "MSI-H"), "tmb": Task("tmb", "TMB", "TMB-H")}


def task_named(name: str) -> Task:
    """The task of this name. MSI and TMB are recognized in any case; other names keep theirs.

    Raises:
        TiraError: With the code `bad_task`, if the name cannot be a column of `scores.csv`.
    """
    if name.lower() in _BUILT_IN:
        return _BUILT_IN[name.lower()]
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,31}", name):
        text = (
            f"'{name}' cannot name a task. Use up to 32 letters, digits, '-' or '_', beginning "
            "with a letter."
        )
        raise TiraError(Note("bad_task", text, task=name))
    # Readers of scores find a table's tasks by the columns that end in _sd or _threshold.
    if _plain(name) in {*_RESERVED, *_BUILT_IN} or re.search(r"threshold$|[-_]sd$", name.lower()):
        text = f"'{name}' cannot name a task, since results use that name. Choose another."
        raise TiraError(Note("bad_task", text, task=name))
    return Task(name, name, f"{name}-positive")


def task_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """The names of one model's tasks, checked, and spelled as `task_named` spells them.

    Raises:
        TiraError: With the code `bad_task`, if there is none, or two would share a column.
    """
    found = tuple(task_named(name).name for name in ([names] if isinstance(names, str) else names))
    if not found:
        raise TiraError(Note("bad_task", "A model needs at least one task."))
    owners: dict[str, int] = {}
    for position, name in enumerate(found):
        for suffix in ("", *_SUFFIXES):
            owner = owners.setdefault(_plain(name) + suffix, position)
            if owner != position:
                text = (
                    f"The tasks '{found[owner]}' and '{name}' would share a column in tables of "
                    "scores. Rename one, or leave it out."
                )
                raise TiraError(Note("bad_task", text, task=name))
    return found


def _plain(name: str) -> str:
    """A name without case or punctuation, which is how the columns of a table are matched."""
    return re.sub(r"[-_]", "", name).lower()

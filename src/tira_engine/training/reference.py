"""Which source patients are the reference that the suppressed direction is measured against."""

from collections.abc import Sequence

import numpy as np

from tira_engine.cohorts.labels import Patient
from tira_engine.core.arrays import Flags
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.training.settings import PAPER_REFERENCE, TrainSettings

# With fewer patients on either side, the direction is that of those patients, not of a cohort.
_LEAST_PATIENTS = 3
_FEW_PATIENTS = 10


def choose_reference(
    patients: Sequence[Patient], settings: TrainSettings
) -> tuple[str | None, Flags]:
    """The reference's name, or None if there is none, and which patients are in it."""
    choice = _choice(settings)
    is_random = choice.partition(":")[0] == "random"
    name = PAPER_REFERENCE if choice in ("auto", "random") else choice.removeprefix("random:")
    members = _members(patients, name)
    fewer = _smaller_side(members)
    if choice == "none" or (choice == "auto" and fewer < _LEAST_PATIENTS):
        return None, np.zeros(len(patients), bool)
    if not fewer:
        listed = ", ".join(sorted({p.cohort for p in patients if p.cohort})) or "none"
        text = (
            f"The reference '{name}' must be one of at least two cohorts among the training "
            f"patients. The label table's 'cohort' column gives them: {listed}."
        )
        raise TiraError(Note("unknown_reference", text, cohort=name))
    if fewer < _LEAST_PATIENTS:
        text = (
            f"The reference '{name}' has {members.sum()} of the {len(patients)} patients. It "
            f"needs at least {_LEAST_PATIENTS}, and as many outside it. Choose another, or 'none'."
        )
        raise TiraError(Note("small_reference", text, patients=int(members.sum())))
    if not is_random:
        return name, members
    if 2 * members.sum() > len(patients):
        text = f"There are too few other patients to draw as many as {name} has."
        raise TiraError(Note("large_reference", text, cohort=name))
    others = np.random.default_rng(settings.seed).permutation(np.flatnonzero(~members))
    return "random", np.isin(np.arange(len(patients)), others[: members.sum()])


def reference_note(
    patients: Sequence[Patient], members: Flags, settings: TrainSettings
) -> Note | None:
    """A note if the reference is small, or if the default one was too small to be used."""
    outcome = "so the suppressed direction is uncertain"
    if _choice(settings) == "auto" and not members.any():
        members = _members(patients, PAPER_REFERENCE)
        outcome = "so no direction was suppressed"
    if not 0 < _smaller_side(members) < _FEW_PATIENTS:
        return None
    return Note(
        "small_reference",
        f"The reference cohort has {members.sum()} of the {len(members)} patients, {outcome}.",
        patients=int(members.sum()),
    )


def _choice(settings: TrainSettings) -> str:
    return settings.reference if settings.method == "tira" else "none"


def _members(patients: Sequence[Patient], cohort: str) -> Flags:
    return np.array([(p.cohort or "").casefold() == cohort.casefold() for p in patients], bool)


def _smaller_side(members: Flags) -> int:
    return int(min(members.sum(), (~members).sum()))

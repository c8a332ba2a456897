"""Which source patients are the reference that the suppressed direction is measured against."""

from collections.abc import Sequence

import numpy as np

from tira_engine.arrays import Flags
from tira_engine.cohorts.labels import Patient
from tira_engine.errors import TiraError
from tira_engine.training.settings import PAPER_REFERENCE, TrainSettings


def choose_reference(
    patients: Sequence[Patient], settings: TrainSettings
) -> tuple[str | None, Flags]:
    """The reference's name, or None if there is none, and which patients are in it."""
    choice = settings.reference if settings.method == "tira" else "none"
    is_random = choice.partition(":")[0] == "random"
    name = PAPER_REFERENCE if choice in ("auto", "random") else choice.removeprefix("random:")
    members = np.array([(p.cohort or "").casefold() == name.casefold() for p in patients])
    is_split = members.any() and not members.all()
    if choice == "none" or (choice == "auto" and not is_split):
        return None, np.zeros(len(patients), bool)
    if not is_split:
        listed = ", ".join(sorted({p.cohort for p in patients if p.cohort})) or "none"
        raise TiraError(
            f"The reference '{name}' must be one of at least two cohorts among the training "
            f"patients. The label table's 'cohort' column gives them: {listed}."
        )
    if not is_random:
        return name, members
    if 2 * members.sum() > len(patients):
        raise TiraError(f"There are too few other patients to draw as many as {name} has.")
    others = np.random.default_rng(settings.seed).permutation(np.flatnonzero(~members))
    return "random", np.isin(np.arange(len(patients)), others[: members.sum()])

"""The organs that a model can be trained on, and that a slide can be said to come from."""

from collections.abc import Collection, Iterable

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note

ORGANS = ("colorectal", "gastric", "endometrial", "other")
_TCGA_ORGANS = {
    **dict.fromkeys(("COAD", "READ", "COADREAD", "CRC"), "colorectal"),
    "STAD": "gastric",
    "UCEC": "endometrial",
}


def known_organ(name: str) -> str:
    """The name as `ORGANS` spells it. Raises `TiraError` if it is none of them."""
    if (organ := name.strip().lower()) not in ORGANS:
        text = f"There is no organ '{name}'. Choose from {', '.join(ORGANS)}."
        raise TiraError(Note("unknown_organ", text, organ=name))
    return organ


def is_zero_shot(own: Collection[str], organ: str | None) -> bool:
    """Whether a model trained on the organs `own` has never seen `organ`. False if unknown."""
    return bool(organ and own) and (organ not in own or organ == "other")


def organs_of(cohorts: Iterable[str | None]) -> tuple[str, ...]:
    """The organs that TCGA cohort names stand for. Empty if any name is not one of those."""
    found = {_TCGA_ORGANS.get(name.upper().removeprefix("TCGA-")) for name in cohorts if name}
    return () if None in found else tuple(organ for organ in ORGANS if organ in found)

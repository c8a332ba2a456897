"""The organs that a model can be trained on, and that a slide can be said to come from."""

from collections.abc import Collection, Iterable

from tira_engine.core.errors import TiraError

ORGANS = ("colorectal", "gastric", "endometrial", "other")
_TCGA_ORGANS = {
    **dict.fromkeys(("COAD", "READ", "COADREAD", "CRC"), "colorectal"),
    "STAD": "gastric",
    "UCEC": "endometrial",
}


def known_organ(name: str) -> str:
    if (organ := name.strip().lower()) not in ORGANS:
        raise TiraError(f"There is no organ '{name}'. Choose from {', '.join(ORGANS)}.")
    return organ


def is_zero_shot(own: Collection[str], organ: str | None) -> bool:
    """Whether a named organ lies outside a model's own, where both are known."""
    return bool(organ and own) and (organ not in own or organ == "other")


def organs_of(cohorts: Iterable[str | None]) -> tuple[str, ...]:
    """The organs of TCGA's cohorts. If any named cohort is another, nothing is known."""
    found = {_TCGA_ORGANS.get(name.upper().removeprefix("TCGA-")) for name in cohorts if name}
    return () if None in found else tuple(organ for organ in ORGANS if organ in found)

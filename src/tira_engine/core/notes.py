"""Remarks and refusals that programs can tell apart without reading their words."""

from collections.abc import Mapping
from typing import Self


class Note(str):
    """A sentence for the user, with a `code` for its kind and the `values` that it mentions.

    It is a string, so it can be printed, joined and searched as one.
    """

    code: str
    values: Mapping[str, float | str]

    def __new__(cls, code: str, text: str, **values: float | str) -> Self:
        note = super().__new__(cls, text)
        note.code, note.values = code, values
        return note

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        """Lets a note be pickled, as it is on its way back from a worker."""
        return self.code, str(self)

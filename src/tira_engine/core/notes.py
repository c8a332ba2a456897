"""Remarks and refusals that programs can tell apart without reading their words."""

from collections.abc import Mapping, Sequence
from typing import Self

Value = float | str | Sequence[str]


class Note(str):
    """A sentence for the user, with a code for its kind and the values that it mentions.

    It is a string, so it can be printed, joined and searched as one. Its words may change between
    releases, so programs should go by `code` and `values`.

    Args:
        code: What kind of remark or refusal it is, such as `no_tumor`.
        text: The sentence. It names no command-line flag, since the viewer shows it too.
        **values: The numbers and names in the sentence. A number's name ends in its unit.
    """

    code: str
    values: Mapping[str, Value]

    def __new__(cls, code: str, text: str, /, **values: Value) -> Self:
        note = super().__new__(cls, text)
        note.code, note.values = code, values
        return note

    def __getnewargs__(self) -> tuple[str, str]:  # type: ignore[override]
        """Lets a note be pickled, as it is on its way back from a worker."""
        return self.code, str(self)

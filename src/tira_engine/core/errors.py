"""Errors whose messages are written for users: what happened, and what to do about it."""

import errno
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tira_engine.core.notes import Note, Value

_SYSTEM_ADVICE = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, and run it again."),
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM), "Check its permissions, and that no other program has it open."
    ),
    errno.EROFS: "Choose a folder that can be written to.",
}


class TiraError(Exception):
    """A failure that can be shown to the user as it is.

    Args:
        message: A `Note`, or plain text, which gets the code of the error's class.

    Attributes:
        note: The message as a `Note`.
        code: The note's code, which `scores.csv` gives as the `reason`.
    """

    code = "error"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.note = message if isinstance(message, Note) else Note(self.code, message)
        self.code = self.note.code

    @property
    def values(self) -> Mapping[str, Value]:
        """The numbers and names that the message mentions."""
        return self.note.values

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle without calling `__init__`, whose arguments differ between subclasses."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class SlideError(TiraError):
    """A slide or an image cannot be read."""

    code = "unreadable"


class ResolutionError(SlideError):
    """A slide's microns per pixel are missing or cannot be believed. `problem` says which."""

    code = "unknown_resolution"

    def __init__(self, problem: str) -> None:
        text = (
            f"{problem} The microns per pixel must be given. The scanner's software shows them; "
            "the magnification alone does not tell."
        )
        super().__init__(Note(self.code, text, problem=problem))
        self.problem = problem


class DamagedFileError(TiraError):
    """One of our own files cannot be read whole."""

    code = "unreadable"


class UnstatedRecipeError(TiraError):
    """Another tool's feature file does not say how it was made, and the user has not said either.

    `missing` names the fields of `StatedRecipe` that are needed.
    """

    code = "unstated_recipe"

    def __init__(self, name: str, layout: str, missing: Sequence[str]) -> None:
        text = (
            f"{name} ({layout}) does not record how its features were made. Its recipe must be "
            "stated."
        )
        super().__init__(Note(self.code, text, name=name, layout=layout, missing=missing))


class NotAssessableError(TiraError):
    """The input is readable, but no honest score can be given for it."""

    def __init__(self, code: str, text: str, /, **values: Value) -> None:
        super().__init__(Note(code, text, **values))


class OtherRecipeError(TiraError):
    """Features were not made the way that a model, or the rest of a cohort, needs."""

    code = "other_recipe"


class InTheWayError(TiraError):
    """An output would replace a file that we did not write."""

    code = "in_the_way"

    def __init__(self, path: Path) -> None:
        text = (
            f"{path} is in the way: TIRA did not write it, or it was changed since. Move it, or "
            "write to another folder."
        )
        super().__init__(Note(self.code, text, name=path.name))


class FullerResultError(TiraError):
    """An output would replace one that was made from more of the same input's tiles."""

    code = "fuller_result"


class CancelledError(TiraError):
    """The user stopped the work before it had anything to show."""

    code = "cancelled"


def note_of(error: BaseException) -> Note:
    """An error of any kind as a note: one plain message, with a code."""
    if isinstance(error, TiraError):
        return error.note
    if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
        text = "The computer ran out of memory. Close other programs and try again."
    elif isinstance(error, OSError) and error.strerror:
        said = f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
        text = f"{said} {_SYSTEM_ADVICE.get(error.errno or 0, '')}".strip()
    else:
        text = f"Something unexpected went wrong ({type(error).__name__}: {error})."
    return Note(TiraError.code, text, exception=type(error).__name__)


def explain(error: BaseException) -> str:
    """One plain message for an error of any kind."""
    return str(note_of(error))


def portable(error: BaseException) -> TiraError:
    """An error reduced to its note, so that it can be sent from one process to another."""
    return TiraError(note_of(error))

"""Errors whose messages are written for users: what happened, and what to do about it."""

import errno
from pathlib import Path

from tira_engine.core.notes import Note

_ADVICE = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "Free some space, and run it again."),
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM), "Check its permissions, and that no other program has it open."
    ),
    errno.EROFS: "Choose a folder that can be written to.",
}


class TiraError(Exception):
    """A failure that can be shown to the user as it is. `code` names its kind in tables."""

    code = "error"


class SlideError(TiraError):
    """A slide or an image cannot be read."""

    code = "unreadable"


class ResolutionError(SlideError):
    """A slide's microns per pixel are missing or cannot be believed."""

    code = "unknown_resolution"

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return (
            f"{self.problem} Give the microns per pixel with --mpp. The scanner's software shows "
            "them; the magnification alone does not tell."
        )


class DamagedFileError(TiraError):
    """One of our own files cannot be read whole."""

    code = "unreadable"


class UnstatedRecipeError(TiraError):
    """Another tool's feature file does not say how it was made, and nor has the user."""

    code = "unstated_recipe"

    def __init__(self, name: str, layout: str, missing: list[str]) -> None:
        super().__init__(name, layout, missing)
        self.problem = f"{name} ({layout}) does not record how its features were made."
        self.options = " and ".join(f"--{part.replace('_', '-')}" for part in missing)

    def __str__(self) -> str:
        return (
            f"{self.problem} State it with {self.options}. For the UNI2-h release, that is "
            "--encoder uni2 --tile-um 128 (256 px at 20x)."
        )


class NotAssessableError(TiraError):
    """The input is readable, but no honest score can be given for it."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(code, text)
        self.code, self.text = code, text

    def __str__(self) -> str:
        return self.text


class OtherRecipeError(TiraError):
    """Features were not made the way that a model, or the rest of a cohort, needs."""

    code = "other_recipe"


class InTheWayError(TiraError):
    """An output would replace a file that we did not write."""

    code = "in_the_way"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return (
            f"{self.path} is in the way: TIRA did not write it, or it was changed since. Move it, "
            "or write to another folder."
        )


class FullerResultError(TiraError):
    """An output would replace a fuller one of the same input."""

    code = "fuller_result"


class CancelledError(TiraError):
    """The user stopped the work before it had anything to show."""


def note_of(error: BaseException) -> Note:
    """An error of any kind as the reason for a missing score."""
    return Note(error.code if isinstance(error, TiraError) else TiraError.code, explain(error))


def with_code(code: str, text: str) -> TiraError:
    error = TiraError(str(text))
    error.code = code
    return error


def portable(error: BaseException) -> TiraError:
    """An error's code and message alone, which can be sent from one process to another."""
    return with_code(note_of(error).code, explain(error))


def explain(error: BaseException) -> str:
    """One plain message for an error of any kind."""
    if isinstance(error, TiraError):
        return str(error)
    if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
        return "The computer ran out of memory. Close other programs and try again."
    if isinstance(error, OSError) and error.strerror:
        said = f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
        return f"{said} {_ADVICE.get(error.errno or 0, '')}".strip()
    return f"Something unexpected went wrong ({type(error).__name__}: {error})."

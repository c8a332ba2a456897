"""What versions up to 0.4.0 stored in a worklist, turned into today's forms as it is read."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tira_engine.core.notes import Note
from tira_engine.prediction.result import Prediction
from tira_engine.viewing.slide_changes import slide_fingerprint

# The model key of the withdrawn starter, whose results stay apart from the current starter's.
OLD_STARTER_KEY = "a78c6c7c7fda4e3f3adc"
# The notes of those versions named options of the command line, which a viewer does not have.
_REWORDED = {
    " with --mpp": "",
    " (--mpp)": "",
    " (see --mpp)": "",
    "with --encoder-dir or ": "with ",
}


def todays_fingerprint(path: Path, stored: str | None) -> str | None:
    """A stored fingerprint of a slide, in today's form if it still holds.

    The old form lists the size and date of the path, and then those of the DICOM or MRXS files in
    its folder. Version 0.2.0 listed the path alone.
    """
    if stored is None or not all(part.lstrip("-").isdigit() for part in stored.split()):
        return stored
    folder = path.with_suffix("") if path.suffix.lower() == ".mrxs" else path
    with suppress(OSError):
        inner = (file for file in folder.glob("[!.]*") if file.suffix.lower() in (".dcm", ".dat"))
        stats = (file.stat() for file in (path, *sorted(inner)))
        if "".join(f"{s.st_size} {s.st_mtime_ns} " for s in stats).startswith(f"{stored} "):
            return slide_fingerprint(path)
    return stored


def todays_words(text: str) -> str:
    """The text of stored notes, without options of the command line."""
    for old, new in _REWORDED.items():
        text = text.replace(old, new)
    return text


def todays_result(result: Prediction) -> Prediction:
    """A stored result, with its notes in today's words."""
    notes = (Note(note.code, todays_words(note), **note.values) for note in result.notes)
    return replace(result, notes=tuple(notes))

"""What the panel adds to a note or an error: the button or field that answers it.

The engine's messages name no buttons and no options of the command line, since every front end
shows them.
"""

from tira_engine import Note

_OUTLINE = "Click Outline the tumor, on the Slide tab."
# By the note's code.
ADVICE = {
    "unknown_resolution": "Enter them on the Slide tab.",
    "wrong_scale": "Click the resolution beside the slide's name.",
    "blurred": "To correct the resolution, click it beside the slide's name.",
    "no_tumor": _OUTLINE,
    "tissue_microarray": _OUTLINE,
}


def advised(note: Note) -> str:
    """A note's own words, followed by the panel's advice if it has any."""
    return f"{note} {ADVICE[note.code]}" if note.code in ADVICE else str(note)

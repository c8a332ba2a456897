"""The starter model of versions up to 0.3.0, whose results and calibrated copies users still have.

It took inflamed mucosa for tumor, so whatever comes from its weights is marked.
"""

from tira_engine.core.notes import Note

OLD_STARTER_ID = "643d8e3b"
OLD_STARTER_NOTE = Note(
    "old_starter",
    "This result is from the old starter model, which was withdrawn because it scored tissue "
    "without tumor. Score the slide again with the current starter.",
)

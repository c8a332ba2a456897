"""The guard against testing a model on the patients that it learnt from."""

from tira_engine.cohorts.labels import labels_of
from tira_engine.core.names import as_typed
from tira_engine.core.notes import Note
from tira_engine.models.card import TrainingCard


def training_note(training: TrainingCard, slide_name: str) -> Note | None:
    """Say that the model was trained on this slide's patient, or that this could not be checked."""
    if patient := labels_of(training.patients).patient_of(slide_name):
        text = f"The model was trained on patient {patient.id}, so this is no test of it."
        return Note("trained_on", text, patient=patient.id)
    # The patient's id is not in this slide's name, and the note must not reveal it.
    if as_typed(slide_name).casefold() in {name.casefold() for name in training.files}:
        text = "The model was trained on a slide of this name, so this is no test of it."
        return Note("trained_on", text)
    return training.unchecked

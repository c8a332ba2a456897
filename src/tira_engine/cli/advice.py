"""What the command line adds to a note or an error: the option that answers it.

The engine's messages name no flags, because the viewer and users' programs show them too.
"""

from collections.abc import Callable

from tira_engine.core.errors import note_of
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS


def _for_no_tumor(note: Note) -> str:
    if note.values.get("is_tile_folder"):
        return "If a pathologist chose them as tumor, add --min-tumor-mm2 0."
    return "Give the outline with --tumor FILE.geojson."


def _for_unstated_recipe(note: Note) -> str:
    missing = note.values["missing"]
    assert isinstance(missing, tuple | list)
    flags = " and ".join(f"--{field.replace('_', '-')}" for field in missing)
    return (
        f"State it with {flags}. For the UNI2-h release, that is --encoder uni2 --tile-um 128 "
        "(256 px at 20x)."
    )


def _for_label_column(note: Note) -> str:
    what = note.values["what"]
    if what in (*DEFAULT_TASKS, "patient", "cohort"):
        return f"Name it with --{what}-column."
    return f"Name it with --task {what}=COLUMN."


# By the note's code. Braces in a sentence are filled in from the note's values.
ADVICE: dict[str, str | Callable[[Note], str]] = {
    # Slides, bags and encoders
    "no_slide_for_features": "Check --slides.",
    "several_slides_for_features": "Name it with --slides.",
    "tile_images": "For that, add --tile-folders.",
    "unknown_resolution": "Give them with --mpp.",
    "unstated_recipe": _for_unstated_recipe,
    # Prediction
    "no_positions": "Name its slide with --slides.",
    "no_tumor": _for_no_tumor,
    "organ_assumed": "Name it with --organ.",
    "tissue_microarray": "Give a core's outline with --region FILE.geojson.",
    "wrong_scale": "Give them with --mpp.",
    # Runs and storage
    "folder_in_use": "Name it with --out.",
    "fuller_result": "See --out.",
    "in_the_way": "See --out.",
    "no_scheduler": "It is named by --scheduler.",
    "workers_or_scheduler": "Use --workers or --scheduler.",
    # Labels, scores and studies
    "label_column_ambiguous": _for_label_column,
    "label_column_missing": _for_label_column,
    "msi_cutoff_needed": "Give it with --msi-cutoff.",
    "namesake_rows": "Tie them with `tira predict --cases`, or --slide-table.",
    "no_feature_files": "Make them with `tira embed`.",
    "no_scores_for_task": "Name the task with --task.",
    "scores_of_other_model": "Name the right one with --model.",
    # Training
    "being_trained": "Name it with --out.",
    "needs_stage1_targets": "See `tira train-tissue` and --tissue, or --descriptors.",
    "needs_tissue_classifier": "Make it with `tira train-tissue`, and name it with --tissue.",
    "no_bag_large_enough": "See --bag-size and --pool.",
    "no_stage1_targets": "See --descriptors and --method.",
    "training_diverged": "See --learning-rate and --standardize.",
    "unknown_class_folders": "Add a class of your own with --class.",
    "unlabelled_with_descriptors": "Leave out --unlabelled or --descriptors.",
}
# The option that answers these is right for one input, and would be wrong for the others.
_FOR_ONE_INPUT = ("unknown_resolution", "wrong_scale", "no_tumor", "tissue_microarray")
_RUN_ALONE = "Do that in a run of this input alone, since an option holds for every input."


def advised(said: Note | BaseException, among_many: bool = False) -> str:
    """The message of a note or an error, followed by the command line's advice on it.

    `among_many` says that the message is about one of several inputs of a run.
    """
    note = said if isinstance(said, Note) else note_of(said)
    advice = ADVICE.get(note.code, "")
    parts = [note, advice(note) if callable(advice) else advice.format_map(note.values)]
    if among_many and note.code in _FOR_ONE_INPUT:
        parts.append(_RUN_ALONE)
    return " ".join(filter(None, parts))

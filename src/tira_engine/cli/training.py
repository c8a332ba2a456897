"""`tira train-tissue`, `tira train` and `tira clean`."""

from dataclasses import fields
from enum import StrEnum
from itertools import cycle
from pathlib import Path
from typing import Annotated, Any

import typer

from tira_engine.cli import options as o
from tira_engine.cli.console import plain_errors, progress_bars, say
from tira_engine.core.errors import TiraError
from tira_engine.core.tissue import DEFAULT_TISSUES, TissueClass, TissueSet
from tira_engine.encoders.registry import DEFAULT_ENCODER
from tira_engine.training.settings import ABLATIONS, METHODS, TrainSettings

_PAPER = TrainSettings()
_EXTRA_COLORS = ("#cc79a7", "#6a3d9a", "#00bcd4", "#444444", "#808000", "#ffb3b3")


class SplitBy(StrEnum):
    patient = "patient"
    hospital = "hospital"


def _tuning(text: str, least: float | None = None) -> Any:
    return typer.Option(help=text, min=least, rich_help_panel="Optimization")


def _with_classes(extra: list[str]) -> TissueSet:
    """The default tissue classes, and then those that were given as CODE or CODE=LABEL."""
    named = [text.partition("=") for text in extra]
    try:
        added = [
            TissueClass(code.upper(), label or code, color)
            for (code, _, label), color in zip(named, cycle(_EXTRA_COLORS))
        ]
        return TissueSet((*DEFAULT_TISSUES, *added))
    except TiraError as error:
        raise typer.BadParameter(str(error), param_hint="--class") from error


@plain_errors()
def train_tissue(
    tiles: Annotated[
        list[Path], typer.Argument(metavar="TILES...", help="Folders or zips of class folders.")
    ],
    out: o.OutFolder,
    encoder: o.EncoderName = DEFAULT_ENCODER,
    mpp: o.Mpp = None,
    max_tiles: Annotated[
        int | None, typer.Option(min=1, help="Use at most this many tiles of each class folder.")
    ] = None,
    extra: Annotated[
        list[str] | None,
        typer.Option(
            "--class", metavar="CODE[=LABEL]", help="A class beside the usual nine. Repeatable."
        ),
    ] = None,
    augment: o.Augment = 1,
    precision: o.PrecisionChoice = o.Precision.auto,
    encoder_dir: o.EncoderDir = None,
    tile_um: o.TileUm = None,
    seed: o.Seed = 42,
    device: o.Device = None,
) -> None:
    """Train the tissue classifier from class folders, named as in NCT-CRC-HE-100K."""
    from tira_engine.bags.options import EmbedOptions
    from tira_engine.encoders.augment import Augmentation
    from tira_engine.models.folder import save_tissue_model
    from tira_engine.storage.files import require_unused
    from tira_engine.training import tissue

    tissues = _with_classes(extra or [])
    require_unused(out)
    options = EmbedOptions(
        mpp=mpp,
        max_tiles=max_tiles,
        precision=precision.value,
        encoder_dir=encoder_dir,
        seed=seed,
        tile_um=tile_um,
        augmentation=Augmentation(augment, seed=seed),
    )
    with progress_bars() as bars:
        model = tissue.train_tissue(tiles, encoder, options, bars, tissues=tissues)
    save_tissue_model(model, out)
    say("Tiles: " + ", ".join(f"{code} {count}" for code, count in model.card.tiles.items()))
    say(f"The tissue classifier is in {out}")


@plain_errors()
def train(
    context: typer.Context,
    features: Annotated[
        list[Path], typer.Argument(metavar="FEATURES...", help="Feature files, or folders of them.")
    ],
    labels: o.LabelTable,
    out: o.OutFolder,
    task: o.TaskOption = None,
    method: Annotated[str, typer.Option(help=f"One of {', '.join(METHODS)}.")] = _PAPER.method,
    without: Annotated[
        list[str] | None,
        typer.Option(help=f"Leave out a part of TIRA: {', '.join(ABLATIONS)}. Repeatable."),
    ] = None,
    select: Annotated[
        Path | None,
        typer.Option(help="Stage 1 targets, from `tira screen`.", show_default="d1-d12"),
    ] = None,
    descriptors: Annotated[
        Path | None, typer.Option(help="A table of any measurements of the patients, as targets.")
    ] = None,
    tissue: Annotated[
        Path | None,
        typer.Option(
            help="A tissue classifier or model folder.", show_default="the starter's, if it fits"
        ),
    ] = None,
    reference: Annotated[
        str, typer.Option(help="A cohort; 'random'; 'none'; or 'auto' for READ if there is one.")
    ] = _PAPER.reference,
    pool: Annotated[
        list[str] | None,
        typer.Option(help="Pool this tissue class alone, such as TUM. Repeatable."),
    ] = None,
    unlabelled: Annotated[
        list[Path] | None,
        typer.Option(help="Features of whole slides, cut into windows for stage 1."),
    ] = None,
    bag_size: Annotated[
        int | None, typer.Option(min=1, help="Give every patient this many tiles.")
    ] = None,
    split_by: Annotated[
        SplitBy, typer.Option(help="What a fold holds out whole.")
    ] = SplitBy.patient,
    min_tumor_mm2: Annotated[
        float, typer.Option(min=0, help="The model gives no score below this much tumor.")
    ] = _PAPER.min_tumor_mm2,
    sensitivity: Annotated[
        float | None,
        typer.Option(
            help="Set the thresholds to catch this share of the held-out positives.",
            show_default="the best balanced accuracy",
        ),
    ] = None,
    organ: Annotated[
        list[o.Organ] | None,
        typer.Option(
            help="Where the tumors are from. Repeatable.",
            show_default="from TCGA's cohort names",
            case_sensitive=False,
        ),
    ] = None,
    description: Annotated[str, typer.Option(help="What users should know of the model.")] = "",
    seed: o.Seed = _PAPER.seed,
    device: o.Device = None,
    slide_table: o.SlideTable = None,
    patient_column: o.Column = None,
    msi_column: o.Column = None,
    msi_cutoff: o.MsiCutoff = None,
    tmb_column: o.Column = None,
    cohort_column: o.Column = None,
    folds: Annotated[int, _tuning("Folds, and so networks.", 2)] = _PAPER.folds,
    epochs: Annotated[int, _tuning("Most epochs of stage 2.", 1)] = _PAPER.epochs,
    patience: Annotated[
        int, _tuning("Epochs without gain on a fifth of the training folds. 0 runs them all.", 0)
    ] = _PAPER.patience,
    learning_rate: Annotated[float, _tuning("Of stage 2.", 0)] = _PAPER.learning_rate,
    weight_decay: Annotated[float, _tuning("Of stage 2.", 0)] = _PAPER.weight_decay,
    bags_per_step: Annotated[int, _tuning("Of stage 2.", 1)] = _PAPER.bags_per_step,
    max_tiles: Annotated[int, _tuning("The cap on a bag.", 1)] = _PAPER.max_tiles,
    standardize: Annotated[bool, _tuning("Give every feature unit variance.")] = False,
    steady: Annotated[
        float, _tuning("Damp what differs between a patient's own tiles and views. Try 5.", 0)
    ] = _PAPER.steady,
    precision: Annotated[
        o.Precision, _tuning("auto multiplies large bags in bfloat16.")
    ] = o.Precision.auto,
    encoder: o.StatedEncoder = None,
    tile_um: o.StatedTileUm = None,
    input_px: o.StatedInputPx = None,
    pooling: o.StatedPooling = None,
    color: o.StatedColor = None,
) -> None:
    """Train a model for MSI and TMB, or for any other yes/no labels."""
    from tira_engine.cohorts.cases import gather_cohort
    from tira_engine.cohorts.measurements import read_descriptors
    from tira_engine.core.devices import best_device
    from tira_engine.evaluation.screening import read_selection
    from tira_engine.models.folder import CURVES_PLOT, HELD_OUT_PLOT
    from tira_engine.models.records import records_file
    from tira_engine.training import ensemble
    from tira_engine.training.data import TrainingData

    named = {field.name for field in fields(TrainSettings)}
    chosen = {name: value for name, value in context.params.items() if name in named}
    chosen |= {"split_by": split_by.value, "pooled_tissue": tuple(map(str.upper, pool or ()))}
    selected = read_selection(select) if select else ()
    chosen |= {"targets": selected or _PAPER.targets, "precision": precision.value}
    chosen["without"] = tuple(without or ())
    try:
        settings = TrainSettings(**chosen)
    except TiraError as error:
        raise typer.BadParameter(str(error)) from error
    # A device that does not work is refused before the files are read.
    best_device()
    cohort = gather_cohort(features, known := o.labels_from(context))
    say("\n".join(cohort.account()))
    data = TrainingData(
        cohort,
        tissue,
        unlabelled or (),
        read_descriptors(descriptors, known, selected) if descriptors else None,
        o.stated_from(context),
        tuple(one.value for one in organ or ()),
    )
    with progress_bars() as bars:
        model = ensemble.train(
            data, out, settings, description=description, on_progress=bars, on_note=say
        )
    say("\n".join([*model.card.summary(), f"The model is in {out}"]))
    say(f"See {CURVES_PLOT} there for the learning curves, and {HELD_OUT_PLOT} for the results.")
    say(f"Its patients and their held-out scores are in {records_file(out)}. Keep that private.")


@plain_errors()
def clean(
    models: Annotated[list[Path], typer.Argument(metavar="MODELS...", help="Model folders.")],
) -> None:
    """Move the patients' ids out of older model folders, so that the folders can be shared."""
    from tira_engine.models.folder import clean_model
    from tira_engine.models.records import records_file

    for folder in models:
        if clean_model(folder):
            say(f"{folder}: its patients are now in {records_file(folder)}. Keep that private.")
        else:
            say(f"{folder}: there was nothing to move.")

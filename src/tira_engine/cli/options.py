"""Options that several commands share."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tira_engine.cli.console import say
from tira_engine.core.device_name import AUTO, using_device, wanted_device
from tira_engine.core.errors import TiraError
from tira_engine.core.organs import ORGANS
from tira_engine.encoders.registry import ENCODERS

if TYPE_CHECKING:
    from tira_engine.cohorts.label_table import LabelOptions
    from tira_engine.cohorts.labels import Labels
    from tira_engine.encoders.statement import StatedRecipe
    from tira_engine.runs.cluster import Cluster


class Precision(StrEnum):
    auto = "auto"
    exact = "exact"


Organ = StrEnum("Organ", ORGANS)  # type: ignore[misc]


def _believable(mpp: float | None) -> float | None:
    from tira_engine.slides.resolution import resolve

    try:
        return None if mpp is None else resolve("", None, mpp).mpp
    except TiraError as error:
        raise typer.BadParameter(str(error)) from error


def _known_encoder(name: str) -> str:
    from tira_engine.encoders.lookup import canonical_name

    try:
        return canonical_name(name)
    except TiraError as error:
        raise typer.BadParameter(str(error)) from error


def _on_device(context: typer.Context, name: str | None) -> str | None:
    try:
        context.with_resource(using_device(name or wanted_device()))
    except TiraError as error:
        raise typer.BadParameter(str(error)) from error
    return name


Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT...", help="Slides, feature files, or folders to search."),
]
OutFolder = Annotated[Path, typer.Option("--out", help="The folder to write.", file_okay=False)]
ModelFolder = Annotated[
    Path | None, typer.Option("--model", help="A model folder.", show_default="the starter model")
]
EncoderName = Annotated[
    str,
    typer.Option(
        "--encoder", help=f"{', '.join(ENCODERS)}, or a timm model.", callback=_known_encoder
    ),
]
EncoderDir = Annotated[
    Path | None, typer.Option(help="A folder with the encoder's weights, in place of the hub.")
]
Mpp = Annotated[
    float | None,
    typer.Option(help="Microns per pixel, in place of what the file says.", callback=_believable),
]
MaxTiles = Annotated[
    int | None, typer.Option(min=1, help="Use an even, seeded sample of this many tiles.")
]
PrecisionChoice = Annotated[
    Precision, typer.Option(help="auto takes the fastest precision that proves faithful.")
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor keep embeddings.")]
TileFolders = Annotated[
    bool,
    typer.Option("--tile-folders", help="Take each folder of small images as one bag."),
]
Augment = Annotated[
    int, typer.Option(min=0, help="Also embed this many restained, flipped views of each tile.")
]
Device = Annotated[
    str | None,
    typer.Option(
        help="auto, cpu, cuda, cuda:1 or mps.",
        show_default="TIRA_DEVICE, or auto",
        callback=_on_device,
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="The seed of every random choice.")]

TileUm = Annotated[
    float | None,
    typer.Option(min=16, max=4096, help="A tile's side in microns.", show_default="112"),
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Spread the work over local processes, one for each GPU.")
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS", help="Spread it over a Dask cluster: its address or .json file."
    ),
]


def _stating(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Feature files that do not record their recipe")


StatedEncoder = Annotated[str | None, _stating("The encoder that made them, by any name.")]
StatedTileUm = Annotated[float | None, _stating("A tile's side in microns: 128 for 256 px at 20x.")]
StatedInputPx = Annotated[int | None, _stating("The encoder's input size, if not its usual one.")]
StatedPooling = Annotated[str | None, _stating("How tokens were pooled, if not as its makers do.")]
StatedColor = Annotated[str | None, _stating("The stain normalization, if any, such as macenko.")]

_LABELS = "Label table"
LabelTable = Annotated[
    Path, typer.Option("--labels", help="A CSV, TSV or xlsx table.", rich_help_panel=_LABELS)
]
SlideTable = Annotated[
    Path | None,
    typer.Option(help="A table that gives each slide's patient.", rich_help_panel=_LABELS),
]
Column = Annotated[
    str | None,
    typer.Option(help="The column's name.", show_default="recognized", rich_help_panel=_LABELS),
]
MsiCutoff = Annotated[
    float | None,
    typer.Option(help="The MSI score from which a tumor is MSI-H.", rich_help_panel=_LABELS),
]
TaskOption = Annotated[
    list[str] | None,
    typer.Option(
        "--task",
        metavar="NAME[=COLUMN]",
        help="A yes/no label, such as BRAF, and its column. Repeatable; the first is the main one.",
        show_default="MSI and TMB",
        rich_help_panel=_LABELS,
    ),
]


def label_options_from(context: typer.Context) -> "LabelOptions":
    """The command's options that describe the label table."""
    from dataclasses import fields

    from tira_engine.cohorts.label_table import LabelOptions

    given = {field.name: context.params.get(field.name) for field in fields(LabelOptions)}
    given["tasks"] = context.params.get("task") or ()
    try:
        return LabelOptions(**given)  # type: ignore[arg-type]
    except TiraError as error:
        raise typer.BadParameter(str(error), param_hint="--task") from error


def labels_from(context: typer.Context, tasks: Sequence[str] = ()) -> "Labels":
    """Read `--labels`, and say which columns were used. `tasks` apply unless `--task` is given."""
    from tira_engine.cohorts.label_table import read_labels, read_labels_for

    table, options = context.params["labels"], label_options_from(context)
    if tasks and not options.tasks:
        labels = read_labels_for(table, options, tasks)
    else:
        labels = read_labels(table, options)
    say(" ".join(labels.notes))
    return labels


def stated_from(context: typer.Context) -> "StatedRecipe | None":
    """What the command's options state of how another tool's feature files were made."""
    from tira_engine.encoders.statement import PARTS, StatedRecipe

    stated = StatedRecipe(**{part: context.params[part] for part in PARTS})
    return stated if stated.parts() else None


def cluster_from(
    workers: int | None, scheduler: str | None, device: str | None = None
) -> "Cluster | None":
    """The workers to spread the work over, or None to work in this process.

    A device that was named is tried here, so that a broken one ends the run before it begins.
    """
    from tira_engine.runs.cluster import Cluster

    if workers and scheduler:
        raise typer.BadParameter("Give either --workers or --scheduler.")
    if scheduler and device:
        raise typer.BadParameter(
            "It cannot reach a scheduler's workers. Set TIRA_DEVICE where they start.",
            param_hint="--device",
        )
    if not scheduler and wanted_device() != AUTO:
        from tira_engine.core.devices import best_device

        best_device()
    return Cluster(workers, scheduler) if workers or scheduler else None

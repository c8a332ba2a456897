"""`tira predict` and `tira describe`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tira_engine.cli import options as o
from tira_engine.cli.advice import advised
from tira_engine.cli.console import complain, plain_errors, progress_bars, say
from tira_engine.cli.inputs import inputs_from, tell_of_number, tied_by
from tira_engine.core.errors import TiraError

if TYPE_CHECKING:
    from tira_engine.bags.inputs import Input
    from tira_engine.prediction.result import Prediction
    from tira_engine.runs.cluster import Cluster
    from tira_engine.runs.predicting import Outcome, PredictJob


@plain_errors()
def predict(
    context: typer.Context,
    inputs: o.Inputs,
    out: o.OutFolder,
    model: o.ModelFolder = None,
    cases: Annotated[
        Path | None,
        typer.Option(help="A table with patient and slide columns. Also writes patients.csv."),
    ] = None,
    mpp: o.Mpp = None,
    max_tiles: o.MaxTiles = None,
    region: Annotated[
        Path | None, typer.Option(help="QuPath annotations (GeoJSON) to include or exclude.")
    ] = None,
    tumor: Annotated[
        Path | None,
        typer.Option(help="Your outline of the slide's tumor (GeoJSON), which alone is pooled."),
    ] = None,
    organ: Annotated[
        o.Organ | None,
        typer.Option(
            help="Outside the model's own organs, a score gets no call.",
            show_default="the model's, assumed",
            case_sensitive=False,
        ),
    ] = None,
    min_tumor_mm2: Annotated[
        float | None,
        typer.Option(
            min=0,
            help="Give no score below this much tumor. 0 turns the check off.",
            show_default="the model's",
        ),
    ] = None,
    precision: o.PrecisionChoice = o.Precision.auto,
    no_cache: o.NoCache = False,
    tile_folders: o.TileFolders = False,
    encoder_dir: o.EncoderDir = None,
    qupath_crop: Annotated[
        bool,
        typer.Option(help="GeoJSON is measured from the scanned area, as QuPath's default is."),
    ] = True,
    qupath_size: Annotated[
        tuple[int, int] | None,
        typer.Option(help="The width and height that QuPath shows, which settle --qupath-crop."),
    ] = None,
    slides: Annotated[
        list[Path] | None,
        typer.Option(help="The slides of the feature files, to check and draw the maps on."),
    ] = None,
    seed: o.Seed = 42,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
    device: o.Device = None,
    encoder: o.StatedEncoder = None,
    tile_um: o.StatedTileUm = None,
    input_px: o.StatedInputPx = None,
    pooling: o.StatedPooling = None,
    color: o.StatedColor = None,
) -> None:
    """Score slides or feature files for a model's tasks: by default, MSI and TMB."""
    from tira_engine.bags.inputs import beside_slides
    from tira_engine.bags.options import EmbedOptions
    from tira_engine.export.qupath import is_cropped_view
    from tira_engine.models.card import read_model_card
    from tira_engine.runs.predicting import PredictJob
    from tira_engine.slides.region import read_region, read_tumor

    cluster = o.cluster_from(workers, scheduler, device)
    items = inputs_from(inputs, tile_folders)
    if cases:
        items = tied_by(cases, items)
    if slides:
        items = beside_slides(items, slides)
    if tumor and len(items) > 1:
        raise typer.BadParameter(
            f"An outline belongs to one slide, but there are {len(items)} inputs.",
            param_hint="--tumor",
        )
    if qupath_size is not None:
        qupath_crop = is_cropped_view(items[0].slide or items[0].path, *qupath_size)
    options = EmbedOptions(
        mpp=mpp,
        max_tiles=max_tiles,
        region=read_region(region, from_bounds_origin=qupath_crop) if region else None,
        precision=precision.value,
        use_cache=not no_cache,
        encoder_dir=encoder_dir and encoder_dir.absolute(),
        seed=seed,
        stated=o.stated_from(context),
    )
    job = PredictJob(
        model and model.absolute(),
        read_model_card(model),
        out.absolute(),
        options,
        min_tumor_mm2,
        qupath_crop,
        read_tumor(tumor, from_bounds_origin=qupath_crop) if tumor else None,
        organ and organ.value,
    )
    if score_all(items, job, cluster):
        raise typer.Exit(1)


def score_all(items: "list[Input]", job: "PredictJob", cluster: "Cluster | None" = None) -> int:
    """Score the inputs with a line for each, and return how many failed."""
    from tira_engine.prediction.pipeline import USUAL_SAMPLE_TILES, Watch
    from tira_engine.runs.predicting import predict_all
    from tira_engine.runs.summary import listed_in

    say(f"Model: {job.card.name}. {' '.join(job.card.summary())}")
    failures, names = 0, set()
    with progress_bars() as bars:

        def show(early: "Prediction") -> None:
            bars.remark = f"[{early.headline}]" if early.scores else ""

        watch = Watch(bars, show, sampled_tiles=USUAL_SAMPLE_TILES)
        for outcome in predict_all(items, job, watch, cluster):
            bars.remark = ""
            failures += outcome.is_failure
            names.add(outcome.result.name)
            tell_of_number(outcome.item)
            (complain if outcome.is_failure else say)(_line(outcome, len(items) > 1))
    say(f"Results are in {job.out}")
    listed = (stored.result for stored in listed_in(job.out).values())
    if earlier := [result for result in listed if result.name not in names]:
        foreign = sum(result.model.id != job.card.weights_id for result in earlier)
        mixed = f", {foreign} of them scored by another model" if foreign else ""
        say(f"The tables also list {len(earlier)} from other runs{mixed}.")
    return failures


def _line(outcome: "Outcome", is_among_many: bool) -> str:
    """The headline and the notes, each followed by the option that answers it."""
    result = outcome.result
    notes = [advised(note, is_among_many) for note in result.notes]
    return " ".join(filter(None, [f"{result.name}: {result.headline}.", *notes, outcome.remark]))


@plain_errors()
def describe(
    tables: Annotated[
        list[Path],
        typer.Argument(metavar="TILES.csv...", help="Tables of x, y and the p_ columns."),
    ],
    out: Annotated[Path, typer.Option(help="The CSV file to write.", dir_okay=False)],
    device: o.Device = None,
) -> None:
    """Compute the descriptors from tile tables."""
    from tira_engine.core.names import unique_name
    from tira_engine.export.descriptor_table import describe_table, is_descriptor_table, table_name
    from tira_engine.export.score_table import write_rows
    from tira_engine.storage.own_files import make_way

    if out.resolve() in {table.resolve() for table in tables}:
        raise typer.BadParameter("It would overwrite one of the tables.", param_hint="--out")
    make_way(out, is_descriptor_table)
    rows = []
    taken: set[str] = set()
    for table in tables:
        try:
            rows.append(describe_table(table, unique_name(table_name(table), taken)))
        except (TiraError, OSError) as error:
            complain(f"Error: {advised(error)}")
    if rows:
        write_rows(rows, out)
        say(f"Descriptors of {len(rows)} of {len(tables)} tables are in {out}")
    raise typer.Exit(0 if len(rows) == len(tables) else 1)

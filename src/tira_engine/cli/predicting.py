"""`tira predict`, `tira embed` and `tira describe`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tira_engine.cli import options as o
from tira_engine.cli.console import complain, plain_errors, progress_bars, say
from tira_engine.encoders.registry import DEFAULT_ENCODER
from tira_engine.errors import TiraError, explain

if TYPE_CHECKING:
    from tira_engine.bags.inputs import Input
    from tira_engine.batch import PredictJob
    from tira_engine.cluster import Cluster
    from tira_engine.prediction.result import Prediction, Score

_ADVICE = {
    "no_tumor": "Give the outline with --tumor FILE.geojson.",
    "organ_assumed": "Name it with --organ.",
}
_TILE_FOLDER_ADVICE = {"no_tumor": "If these are all tumor tiles, add --min-tumor-mm2 0."}


@plain_errors()
def predict(
    context: typer.Context,
    inputs: o.Inputs,
    out: o.OutFolder,
    model: o.ModelFolder = None,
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
    encoder: o.StatedEncoder = None,
    tile_um: o.StatedTileUm = None,
    input_px: o.StatedInputPx = None,
    pooling: o.StatedPooling = None,
    color: o.StatedColor = None,
) -> None:
    """Score slides or feature files for MSI and TMB."""
    from tira_engine.bags.inputs import beside_slides, find_inputs
    from tira_engine.bags.options import EmbedOptions
    from tira_engine.batch import PredictJob
    from tira_engine.export.qupath import is_cropped_view
    from tira_engine.models.card import read_model_card
    from tira_engine.slides.region import read_region, read_tumor

    cluster = o.cluster_from(workers, scheduler)
    items = find_inputs(inputs, tile_folders=tile_folders)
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
    from tira_engine.batch import predict_all
    from tira_engine.export.folder import other_result_files, stored_results
    from tira_engine.prediction.pipeline import USUAL_SAMPLE_TILES, Watch
    from tira_engine.prediction.result import Status

    say(f"Model: {job.card.name}. {' '.join(job.card.summary())}")
    failures = 0
    with progress_bars() as bars:

        def show(early: "Prediction") -> None:
            bars.remark = f"[{headline(early)}]" if early.scores else ""

        for result in predict_all(
            items, job, Watch(bars, show, sampled_tiles=USUAL_SAMPLE_TILES), cluster
        ):
            bars.remark = ""
            failures += result.status == Status.FAILED
            report = complain if result.status == Status.FAILED else say
            report(" ".join([f"{result.name}: {headline(result)}.", *_advised(result)]))
    say(f"Results are in {job.out}")
    if earlier := list(stored_results(other_result_files(job.out, (i.name for i in items)))):
        foreign = sum(result.model.id != job.card.weights_id for result in earlier)
        mixed = f", {foreign} of them scored by another model" if foreign else ""
        say(f"The tables also list {len(earlier)} from other runs{mixed}.")
    return failures


def _advised(result: "Prediction") -> list[str]:
    """The notes, each followed by the option that answers it."""
    advice = _ADVICE | (_TILE_FOLDER_ADVICE if result.tiling.files else {})
    return [f"{note} {advice.get(note.code, '')}".strip() for note in result.notes]


def headline(result: "Prediction") -> str:
    return "; ".join(map(_said, result.scores.values())) or result.status.replace("_", " ")


def _said(score: "Score") -> str:
    value = f"{score.task.upper()} {score.probability:.2f}"
    if score.interval:
        return "{} ({:.2f} to {:.2f})".format(value, *score.interval)
    return f"{value}, {score.verdict}"


@plain_errors()
def embed(
    inputs: o.Inputs,
    out: o.OutFolder,
    encoder: o.EncoderName = DEFAULT_ENCODER,
    mpp: o.Mpp = None,
    max_tiles: o.MaxTiles = None,
    precision: o.PrecisionChoice = o.Precision.auto,
    no_cache: o.NoCache = False,
    tile_folders: o.TileFolders = False,
    encoder_dir: o.EncoderDir = None,
    augment: o.Augment = 0,
    zoom: Annotated[
        float, typer.Option(min=1, max=8, help="Magnify every other augmented view this much.")
    ] = 1.0,
    tile_um: o.TileUm = None,
    seed: o.Seed = 42,
    workers: o.Workers = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Write one feature file a slide. Those that are there already are not made again."""
    from tira_engine.bags import inputs as sources
    from tira_engine.bags.options import EmbedOptions
    from tira_engine.batch import EmbedJob
    from tira_engine.cluster import run_each
    from tira_engine.encoders.augment import Augmentation
    from tira_engine.encoders.lookup import find_encoder

    cluster = o.cluster_from(workers, scheduler)
    found = sources.find_inputs(inputs, tile_folders=tile_folders)
    items = [item for item in found if item.kind != "features"]
    if not items:
        raise TiraError("These are feature files already. Give slides, or folders of them.")
    options = EmbedOptions(
        mpp=mpp,
        max_tiles=max_tiles,
        precision=precision.value,
        use_cache=not no_cache,
        encoder_dir=encoder_dir and encoder_dir.absolute(),
        seed=seed,
        augmentation=Augmentation(augment, zoom, seed),
    )
    out.mkdir(parents=True, exist_ok=True)
    failures = 0
    with progress_bars() as bars:
        spec = find_encoder(encoder, tile_um, encoder_dir, bars)
        say(f"Encoder: {spec.recipe}. Licence: {spec.licence}.")
        job = EmbedJob(spec, out.absolute(), options)
        work = job.run if cluster else partial(job.run, on_progress=bars)
        for item, outcome in run_each(work, items, cluster):
            if isinstance(outcome, TiraError):
                failures += 1
                complain(f"{item.name}: failed. {outcome}")
            else:
                say(f"{item.name}: {outcome}")
    raise typer.Exit(1 if failures else 0)


@plain_errors()
def describe(
    tables: Annotated[
        list[Path],
        typer.Argument(metavar="TILES.csv...", help="Tables of x, y and the p_ columns."),
    ],
    out: Annotated[Path, typer.Option(help="The CSV file to write.", dir_okay=False)],
) -> None:
    """Compute the descriptors from tile tables."""
    from tira_engine.export.tables import describe_table, table_name, write_rows
    from tira_engine.names import unique_name

    if out.resolve() in {table.resolve() for table in tables}:
        raise typer.BadParameter("It would overwrite one of the tables.", param_hint="--out")
    rows = []
    taken: set[str] = set()
    for table in tables:
        try:
            rows.append(describe_table(table, unique_name(table_name(table), taken)))
        except (TiraError, OSError) as error:
            complain(f"Error: {explain(error)}")
    if rows:
        write_rows(rows, out)
        say(f"Descriptors of {len(rows)} of {len(tables)} tables are in {out}")
    raise typer.Exit(0 if len(rows) == len(tables) else 1)

"""`tira embed`."""

from typing import Annotated

import typer

from tira_engine.cli import options as o
from tira_engine.cli.advice import advised
from tira_engine.cli.console import complain, plain_errors, progress_bars, say
from tira_engine.cli.inputs import inputs_from, tell_of_number
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.encoders.registry import DEFAULT_ENCODER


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
    device: o.Device = None,
) -> None:
    """Write one feature file a slide. Those that are there already are not made again."""
    from tira_engine.bags.options import EmbedOptions
    from tira_engine.encoders.augment import Augmentation
    from tira_engine.encoders.lookup import find_encoder
    from tira_engine.runs.embedding import EmbedJob, embed_all

    cluster = o.cluster_from(workers, scheduler, device)
    found = inputs_from(inputs, tile_folders)
    items = [item for item in found if item.kind != "features"]
    if not items:
        text = "These are feature files already. Give slides, or folders of them."
        raise TiraError(Note("no_inputs", text))
    for item in found:
        if item.kind == "features":
            say(f"{item.path} is a feature file already, and is left as it is.")
    options = EmbedOptions(
        mpp=mpp,
        max_tiles=max_tiles,
        precision=precision.value,
        use_cache=not no_cache,
        encoder_dir=encoder_dir and encoder_dir.absolute(),
        seed=seed,
        augmentation=Augmentation(augment, zoom, seed),
    )
    failures = 0
    with progress_bars() as bars:
        spec = find_encoder(encoder, tile_um, encoder_dir, bars)
        say(f"Encoder: {spec.recipe}. Licence: {spec.licence}.")
        job = EmbedJob(spec, out.absolute(), options)
        for item, outcome in embed_all(items, job, bars, cluster):
            tell_of_number(item)
            if isinstance(outcome, TiraError):
                failures += 1
                complain(f"{item.name}: failed. {advised(outcome, len(items) > 1)}")
            else:
                say(f"{item.name}: {outcome}")
    raise typer.Exit(1 if failures else 0)

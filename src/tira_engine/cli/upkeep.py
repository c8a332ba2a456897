"""`tira encoders` and `tira cache`."""

from typing import Annotated

import typer

from tira_engine.cli.console import plain_errors, say
from tira_engine.encoders.registry import ENCODERS


def encoders() -> None:
    """List the encoders, with their licences."""
    for spec in ENCODERS.values():
        gate = " Gated: accept its terms first." if spec.is_gated else ""
        say(f"{spec.name}: {spec.width} features. {spec.weights.page}\n  {spec.licence}.{gate}")
    say("Any timm model can be named too, such as resnet50.a1_in1k or OWNER/REPOSITORY.")


@plain_errors()
def cache(
    clear: Annotated[
        bool, typer.Option("--clear", help="Delete the embeddings and the chosen precisions.")
    ] = False,
) -> None:
    """Show where embeddings are cached and how much room they take."""
    from tira_engine.storage import cache as store
    from tira_engine.storage.files import cache_dir

    if clear:
        store.clear()
    say(f"{cache_dir()}: {store.size_bytes() / 1e9:.2f} of {store.limit_bytes() / 1e9:g} GB")

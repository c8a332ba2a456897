"""`tira cache`."""

from typing import Annotated

import typer

from tira_engine.cli.console import plain_errors, say


@plain_errors()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete every cached embedding.")] = False,
) -> None:
    """Show where embeddings are cached and how much room they take."""
    from tira_engine.bags import cache as store
    from tira_engine.files import cache_dir

    if clear:
        store.prune(-1)
    say(f"{cache_dir()}: {store.size_bytes() / 1e9:.2f} of {store.limit_bytes() / 1e9:g} GB")

"""The part of `tira demo` that runs where no window can be opened."""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

from tira_engine.cli.console import say
from tira_engine.cli.predicting import score_all

if TYPE_CHECKING:
    from tira_engine.slides.region import Region


def demo_to_files(slide: Path, out: Path, tumor: "Region | None") -> None:
    """Score a slide with the starter model, and write its results and a picture of its maps."""
    from tira_engine.bags.inputs import Input
    from tira_engine.core.names import safe_name
    from tira_engine.models.card import read_model_card
    from tira_engine.prediction.display.pictures import write_contact_sheet
    from tira_engine.prediction.result_file import RESULT_FILE, read_result
    from tira_engine.runs.predicting import PredictJob, named_in
    from tira_engine.storage.own_files import claim, unused_or_ours

    if score_all([Input.at(slide)], PredictJob(None, read_model_card(), out, tumor=tumor)):
        raise typer.Exit(1)
    (item,) = named_in(out, [Input.at(slide)])
    result = read_result(out / safe_name(item.name) / RESULT_FILE)
    if result.tiling.count:
        picture = unused_or_ours(out / "overlays.png")
        write_contact_sheet(result, picture)
        claim(picture)
        say(f"A picture of the overlays is in {picture}")

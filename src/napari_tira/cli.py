"""The `tira` command: the engine's commands, and the two that open a window."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from napari_tira.doctor import CHECKS, window_obstacle
from tira_engine.cli import options as o
from tira_engine.cli.app import app
from tira_engine.cli.console import complain, plain_errors, progress_bars, say
from tira_engine.cli.predicting import score_all
from tira_engine.core.errors import TiraError, explain

if TYPE_CHECKING:
    from napari_tira.widgets.panel import TiraPanel

__all__ = ["app"]
Slide = Annotated[Path | None, typer.Argument(help="A slide to open.", exists=True)]


@app.command()
@plain_errors()
def view(
    slide: Slide = None,
    model: o.ModelFolder = None,
    features: Annotated[
        Path | None, typer.Option(help="The slide's feature file, to score.", exists=True)
    ] = None,
    device: o.Device = None,
) -> None:
    """Open napari with the TIRA panel."""
    from napari_tira.launch import run_window
    from tira_engine.models.card import read_model_card

    if features and not slide:
        raise typer.BadParameter("Name the slide too.", param_hint="--features")
    if obstacle := window_obstacle():
        raise TiraError(f"{obstacle} `tira predict` works without a window.")
    read_model_card(model)
    run_window(model, lambda panel: panel.session.open(slide, features=features) if slide else None)


@app.command()
@plain_errors()
def demo(
    slide: Slide = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="Where to write the results.", show_default="tira-demo, if there is no display"
        ),
    ] = None,
    device: o.Device = None,
) -> None:
    """Run a prediction in the viewer, on a synthetic slide unless you name one."""
    from napari_tira.launch import run_window
    from napari_tira.synthetic import SYNTHETIC_NOTICE, synthetic_slide

    if slide is None:
        say(SYNTHETIC_NOTICE)
    if obstacle := window_obstacle():
        say(f"{obstacle} The results go to files instead.")
        with progress_bars() as bars:
            slide = slide or synthetic_slide(bars)
        _demo_to_files(slide, out or Path("tira-demo"))
        return

    def prepare(panel: "TiraPanel") -> None:
        if out is not None:
            panel.session.predicting.succeeded.connect(lambda _: panel.exports.save_all(out))
        panel.session.open(
            slide or (lambda link: synthetic_slide(link.checkpoint)), then_predict=True
        )

    run_window("", prepare)


@app.command()
def doctor() -> None:
    """Say what is installed, and what to fix."""
    faults = 0
    for name, check in CHECKS.items():
        try:
            say(f"{name}: {check()}")
        except Exception as error:
            faults += 1
            fix = " Install napari-tira again." if isinstance(error, ImportError) else ""
            complain(f"{name}: {explain(error)}{fix}")
    raise typer.Exit(1 if faults else 0)


def _demo_to_files(slide: Path, out: Path) -> None:
    from napari_tira.synthetic import is_synthetic, tumor_outline
    from tira_engine.bags.inputs import Input
    from tira_engine.core.names import safe_name
    from tira_engine.export.pictures import write_contact_sheet
    from tira_engine.models.card import read_model_card
    from tira_engine.prediction.result_file import RESULT_FILE, read_result
    from tira_engine.runs.predicting import PredictJob, named_in
    from tira_engine.slides.opening import open_slide
    from tira_engine.storage.own_files import claim, unused_or_ours

    tumor = None
    if is_synthetic(slide):
        with open_slide(slide) as opened:
            tumor = tumor_outline(opened.size)
    if score_all([Input.at(slide)], PredictJob(None, read_model_card(), out, tumor=tumor)):
        raise typer.Exit(1)
    (item,) = named_in(out, [Input.at(slide)])
    result = read_result(out / safe_name(item.name) / RESULT_FILE)
    if result.tiling.count:
        picture = unused_or_ours(out / "overlays.png")
        write_contact_sheet(result, picture)
        claim(picture)
        say(f"A picture of the overlays is in {picture}")

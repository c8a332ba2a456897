"""The `tira` command: the engine's commands, and the two that open a window."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tira_engine import TiraError
from tira_engine.frontend import (
    Device,
    ModelFolder,
    app,
    demo_to_files,
    plain_errors,
    progress_bars,
    say,
    window_obstacle,
)

if TYPE_CHECKING:
    from napari_tira.widgets.panel import TiraPanel
    from tira_engine import Region

__all__ = ["app"]
Slide = Annotated[Path | None, typer.Argument(help="A slide to open.", exists=True)]


@app.command()
@plain_errors()
def view(
    slide: Slide = None,
    model: ModelFolder = None,
    features: Annotated[
        Path | None, typer.Option(help="The slide's feature file, to score.", exists=True)
    ] = None,
    device: Device = None,
) -> None:
    """Open napari with the TIRA panel."""
    from napari_tira.launch import run_window
    from tira_engine import read_model_card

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
    device: Device = None,
) -> None:
    """Run a prediction in the viewer, on a synthetic slide unless you name one."""
    from napari_tira.demo.synthetic import SYNTHETIC_NOTICE, synthetic_slide
    from napari_tira.launch import run_window

    if slide is None:
        say(SYNTHETIC_NOTICE)
    if obstacle := window_obstacle():
        say(f"{obstacle} The results go to files instead.")
        with progress_bars() as bars:
            slide = slide or synthetic_slide(bars)
        demo_to_files(slide, out or Path("tira-demo"), _outline_if_synthetic(slide))
        return

    def prepare(panel: "TiraPanel") -> None:
        if out is not None:
            panel.session.predicting.succeeded.connect(lambda _: panel.exports.save_all(out))
        panel.session.open(
            slide or (lambda link: synthetic_slide(link.checkpoint)), then_predict=True
        )

    run_window("", prepare)


def _outline_if_synthetic(slide: Path) -> "Region | None":
    from napari_tira.demo.synthetic import is_synthetic, tumor_outline
    from tira_engine.frontend import OpenSlide

    return tumor_outline(OpenSlide.at(slide)) if is_synthetic(slide) else None

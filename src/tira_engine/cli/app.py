"""The engine's commands, as one application."""

import typer

from tira_engine.cli import doctor, embedding, evaluating, predicting, studying, training, upkeep

app = typer.Typer(
    help="MSI, TMB and other labels from H&E whole-slide images. For research, not for diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    predicting.predict,
    embedding.embed,
    predicting.describe,
    training.train_tissue,
    training.train,
    training.clean,
    evaluating.evaluate,
    evaluating.calibrate,
    evaluating.screen,
    studying.study,
    upkeep.encoders,
    upkeep.cache,
    doctor.doctor,
):
    app.command()(command)

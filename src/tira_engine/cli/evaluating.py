"""`tira calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from tira_engine.cli import options as o
from tira_engine.cli.console import plain_errors, say

Scores = Annotated[Path, typer.Argument(metavar="SCORES", help="A scores.csv from `tira predict`.")]


@plain_errors()
def calibrate(
    context: typer.Context,
    scores: Scores,
    labels: o.LabelTable,
    out: o.OutFolder,
    model: o.ModelFolder = None,
    sensitivity: Annotated[
        float, typer.Option(min=0.5, max=0.999, help="The share of MSI-H cases to keep.")
    ] = 0.95,
    slide_table: o.SlideTable = None,
    patient_column: o.Column = None,
    msi_column: o.Column = None,
    msi_cutoff: o.MsiCutoff = None,
    tmb_column: o.Column = None,
) -> None:
    """Save a copy of a model with a rule-out threshold from your own laboratory's cases."""
    from tira_engine.cohorts.scores import read_scores
    from tira_engine.evaluation import rule_out

    cohort = read_scores(scores, o.labels_from(context))
    for line in cohort.account():
        say(line)
    rule = rule_out.calibrate(cohort, model, out, sensitivity)
    say(
        f"{rule.patients} patients, {rule.positives} MSI-H.\n"
        f"Rule-out threshold: {rule.threshold:.4f}\n"
        f"Sensitivity: {rule.sensitivity:.1%} (95% lower confidence bound "
        f"{rule.sensitivity_low:.1%})\n"
        f"Specificity: {rule.specificity:.1%}\n"
        f"Tests saved: {rule.tests_saved:.1%}\n"
        f"The calibrated model is in {out}"
    )

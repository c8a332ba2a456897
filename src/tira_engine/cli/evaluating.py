"""`tira evaluate`, `tira calibrate` and `tira screen`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tira_engine.cli import options as o
from tira_engine.cli.console import plain_errors, say

if TYPE_CHECKING:
    from tira_engine.models.card import RuleOut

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
    from tira_engine.models.card import read_model_card

    cohort = read_scores(scores, o.labels_from(context))
    for line in filter(None, [*cohort.account(), cohort.unchecked(read_model_card(model))]):
        say(line)
    first = rule_out.calibrate(cohort, model, out, sensitivity)
    say(f"{first.patients} patients, {first.positives} MSI-H.")
    saved = read_model_card(out).tasks["msi"]
    if rule := saved.rule_out_for("slide"):
        say(f"For single slides, in scores.csv and the viewer:\n{_figures(rule)}")
    else:
        say("These are patients' scores, so they set no threshold for single slides.")
    if rule := saved.rule_out_for("patient"):
        say(f"For a patient's mean, in the patients.csv of --cases:\n{_figures(rule)}")
    say(f"The calibrated model is in {out}")


def _figures(rule: "RuleOut") -> str:
    return (
        f"  Rule-out threshold: {rule.threshold:.4f}\n"
        f"  Sensitivity: {rule.sensitivity:.1%} (95% lower confidence bound "
        f"{rule.sensitivity_low:.1%})\n"
        f"  Specificity: {rule.specificity:.1%}\n"
        f"  Tests saved: {rule.tests_saved:.1%}"
    )


@plain_errors()
def evaluate(
    context: typer.Context,
    scores: Annotated[
        list[Path], typer.Argument(metavar="SCORES...", help="One table of scores for each model.")
    ],
    labels: o.LabelTable,
    out: o.OutFolder,
    model: Annotated[
        Path | None,
        typer.Option(help="The model that scored them, to check its training patients."),
    ] = None,
    slide_table: o.SlideTable = None,
    patient_column: o.Column = None,
    msi_column: o.Column = None,
    msi_cutoff: o.MsiCutoff = None,
    tmb_column: o.Column = None,
) -> None:
    """Metrics with bootstrap intervals, and figures. Several tables are compared in pairs."""
    from tira_engine.cohorts.scores import read_scores
    from tira_engine.core.names import unique_name
    from tira_engine.evaluation import comparison
    from tira_engine.export.evaluation import make_way_for_evaluation, write_own_evaluation
    from tira_engine.models.card import read_model_card
    from tira_engine.models.records import OUT_OF_FOLD_FILE

    make_way_for_evaluation(out)
    known, models = o.labels_from(context), {}
    card = read_model_card(model) if model else None
    taken: set[str] = set()
    for path in scores:
        is_ours = path.name in ("scores.csv", "patients.csv", OUT_OF_FOLD_FILE)
        folder = path.resolve().parent.name.removesuffix(".records")
        name = unique_name(folder if is_ours else path.stem, taken)
        cohort = models[name] = read_scores(path, known)
        for line in filter(None, [*cohort.account(), cohort.unchecked(card)]):
            say(f"{name}: {line}")
        cohort.require_unseen(card)
    tables = comparison.evaluate(models)
    write_own_evaluation(tables, out)
    for row in tables["metrics"].query("metric == 'auroc'").to_dict("records"):
        say(
            f"{row['model']}: {row['task'].upper()} AUROC {row['value']:.3f} ({row['low']:.3f} to "
            f"{row['high']:.3f}); {row['patients']} patients, {row['positives']} positive"
        )
    say(f"Results are in {out}")


@plain_errors()
def screen(
    descriptors: Annotated[Path, typer.Argument(help="A descriptors.csv from `tira predict`.")],
    genes: Annotated[Path, typer.Option(help="Each patient's expression of the immune genes.")],
    out: o.OutFolder,
) -> None:
    """Correlate the descriptors with immune genes, and select those above 0.10."""
    from tira_engine.evaluation import screening
    from tira_engine.export.evaluation import write_screening

    table = screening.screen(descriptors, genes)
    write_screening(table, out / "screening.csv")
    used = ", ".join(gene for gene in screening.GENES if gene in table)
    say(f"{table['patients'].max()} patients; genes {used}.")
    say(
        f"{table['selected'].sum()} of {len(table)} descriptors are kept in {out / 'screening.csv'}"
    )

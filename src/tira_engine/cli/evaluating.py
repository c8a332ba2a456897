"""`tira evaluate`, `tira calibrate` and `tira screen`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tira_engine.cli import options as o
from tira_engine.cli.advice import advised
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
        float, typer.Option(min=0.5, max=0.999, help="The share of positive cases to keep.")
    ] = 0.95,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="NAME[=COLUMN]",
            help="The task to calibrate, and its label column.",
            show_default="the model's main task",
        ),
    ] = None,
    slide_table: o.SlideTable = None,
    patient_column: o.Column = None,
    msi_column: o.Column = None,
    msi_cutoff: o.MsiCutoff = None,
    tmb_column: o.Column = None,
) -> None:
    """Save a copy of a model with a rule-out threshold from your own laboratory's cases."""
    from tira_engine.cohorts.score_reading import read_score_table
    from tira_engine.core.tasks import task_named
    from tira_engine.evaluation import rule_out
    from tira_engine.models.card import read_model_card

    card = read_model_card(model)
    name = rule_out.task_of(card, next(iter(o.label_options_from(context).task_columns()), None))
    cohort = read_score_table(scores, o.labels_from(context, [name]))
    for note in filter(None, [*cohort.account(), cohort.unchecked(card)]):
        say(advised(note))
    first = rule_out.calibrate(cohort, model, out, sensitivity, name)
    say(f"{first.patients} patients, {first.positives} {task_named(name).positive}.")
    saved = read_model_card(out).tasks[name]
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
        list[Path],
        typer.Argument(
            metavar="SCORES...",
            help="A table of scores for each model, or a model folder for its held-out scores.",
        ),
    ],
    labels: o.LabelTable,
    out: o.OutFolder,
    model: Annotated[
        Path | None,
        typer.Option(help="The model that scored them, to check its training patients."),
    ] = None,
    task: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=COLUMN]",
            help="A task to measure, and its label column. Repeatable.",
            show_default="those that are scored",
        ),
    ] = None,
    slide_table: o.SlideTable = None,
    patient_column: o.Column = None,
    msi_column: o.Column = None,
    msi_cutoff: o.MsiCutoff = None,
    tmb_column: o.Column = None,
) -> None:
    """Metrics with bootstrap intervals, and figures. Several tables are compared in pairs."""
    from tira_engine.cohorts.score_reading import read_score_table, scored_tasks
    from tira_engine.core.names import unique_name
    from tira_engine.core.tasks import task_named
    from tira_engine.evaluation import comparison
    from tira_engine.export.evaluation import make_way_for_evaluation, write_evaluation
    from tira_engine.models.card import read_model_card

    make_way_for_evaluation(out)
    card = read_model_card(model) if model else None
    scored = [] if task else [name for path in scores for name in scored_tasks(path)]
    tasks = list(dict.fromkeys(scored) or (card.tasks if card else ()))
    known, models = o.labels_from(context, tasks), {}
    taken: set[str] = set()
    for path in scores:
        name = unique_name(_model_name(path), taken)
        cohort = models[name] = read_score_table(path, known)
        for note in filter(None, [*cohort.account(), cohort.unchecked(card)]):
            say(f"{name}: {advised(note)}")
        cohort.require_unseen(card)
    tables = comparison.evaluate(models)
    write_evaluation(tables, out)
    for row in tables["metrics"].query("metric in ('auroc', 'auprc')").to_dict("records"):
        say(
            f"{row['model']}: {task_named(row['task']).label} {row['metric'].upper()} "
            f"{row['value']:.3f} ({row['low']:.3f} to {row['high']:.3f}); "
            f"{row['patients']} patients, {row['positives']} positive"
        )
    say(f"Results are in {out}")


def _model_name(scores: Path) -> str:
    """What to call a table's model: its folder if TIRA named the table, or else the table."""
    from tira_engine.models.records import OUT_OF_FOLD_FILE

    if scores.name in ("scores.csv", "patients.csv", OUT_OF_FOLD_FILE):
        return scores.resolve().parent.name.removesuffix(".records")
    return scores.resolve().name if scores.is_dir() else scores.stem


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

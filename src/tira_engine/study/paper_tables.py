"""A study's versions of the paper's Tables 2 to 8, S3 and S4.

Each row holds one number with its interval. The report lays the rows out as the paper does.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

from tira_engine.core.tasks import task_named
from tira_engine.evaluation.comparison import Row, difference_rows, enrichment_rows
from tira_engine.study.plan import RANDOM_REFERENCE
from tira_engine.study.results import Results, variant_name
from tira_engine.study.runs import PAIR
from tira_engine.training.settings import ABLATIONS, METHODS

_NO_PAIR = "It needs the methods tira and abmil, and a target with both classes."


@dataclass(frozen=True, eq=False)
class StudyTable:
    """One table of the report. `name` is that of its CSV file.

    In the report, the values of the columns `down` head the rows, and those of `across` head the
    columns. If `rows` is empty, the report shows `needs` instead.
    """

    name: str
    title: str
    rows: pd.DataFrame
    down: tuple[str, ...] = ()
    across: tuple[str, ...] = ()
    needs: str = "No cohort has both classes of this label."


def result_tables(results: Results) -> Iterator[StudyTable]:
    """The tables in the report's order. Tables 3 and S4 are made for each task but the first."""
    main, *others = results.plan.task_names
    yield _benchmark(results, "2", main, "auroc")
    yield from (_benchmark(results, "3", task, "auroc") for task in others)
    yield from (table(results) for table in (_transfers, _ablations, _references, _enrichment))
    yield _calibration(results)
    yield _benchmark(results, "S3", main, "balanced_accuracy")
    yield from (_benchmark(results, "S4", task, "balanced_accuracy") for task in others)
    yield _validation(results)


def _where(results: Results, **wanted: str | Iterable[str]) -> pd.DataFrame:
    """The metrics whose columns have these values. By default, AUROCs of the main runs."""
    plan, rows = results.plan, results.metrics
    usual = {
        "encoder": plan.encoder,
        "source": plan.source,
        "validation": plan.plain_validation,
        "metric": "auroc",
    }
    for column, values in (usual | wanted).items():
        rows = rows[rows[column].isin([values] if isinstance(values, str) else list(values))]
    return rows


def _names(variants: Iterable[str]) -> list[str]:
    return [variant_name(variant) for variant in variants]


def _gaps(
    results: Results, pair: tuple[str, str], source: str, targets: Iterable[str]
) -> Iterator[Row]:
    """Paired differences in AUROC, as rows that stand beside the two models' own."""
    for target in targets:
        for row in difference_rows(results.scores(pair, target, source)):
            yield {
                "encoder": results.plan.encoder,
                "source": source,
                "validation": results.plan.plain_validation,
                "cohort": target,
                "shift": results.plan.shift(source, target),
                **row,
                "model": f"{row['model']} minus {row['minus']}",
            }


def _with_gaps(rows: pd.DataFrame, gaps: Iterable[Row]) -> pd.DataFrame:
    """The rows followed by their paired differences; or nothing, if there are no differences."""
    found = pd.DataFrame(gaps)
    return found if found.empty else pd.concat([rows, found.drop(columns="minus")])


def _benchmark(results: Results, number: str, task: str, metric: str) -> StudyTable:
    what = "AUROC" if metric == "auroc" else "balanced accuracy at the source threshold"
    rows = _where(
        results, encoder=results.plan.encoders, model=_names(METHODS), task=task, metric=metric
    )
    return StudyTable(
        f"table_{number.lower()}_{task}_{metric}",
        f"Table {number}. {task_named(task).label} {what}",
        rows,
        ("encoder", "model"),
        ("cohort", "shift"),
        "No cohort has both classes of this label."
        if metric == "auroc"
        else "It needs a target with both classes of this label.",
    )


def _transfers(results: Results) -> StudyTable:
    sources = results.plan.sources
    rows = _where(results, source=sources, model=_names(PAIR))
    gaps = [gap for name, s in sources.items() for gap in _gaps(results, PAIR, name, s.targets)]
    return StudyTable(
        "table_4_transfers",
        "Table 4. AUROC of every transfer, with paired differences",
        _with_gaps(rows[rows["cohort"] != rows["source"]], gaps),
        ("source", "cohort", "shift"),
        ("task", "model"),
        _NO_PAIR,
    )


def _ablations(results: Results) -> StudyTable:
    rows = _where(results, model=_names((*PAIR, *ABLATIONS)))
    if not rows["model"].isin(_names(ABLATIONS)).any():
        rows = rows[:0]
    keys = ["model", "task"]
    crossed = rows[rows["cohort"].isin(results.plan.cross_cancer_targets())]
    mean = crossed.groupby(keys)["value"].mean()
    full = crossed[crossed["model"] == variant_name("tira")].groupby("task")["value"].mean()
    source = rows[rows["cohort"] == rows["source"]].set_index(keys)["value"]
    drops = {
        "Drop from source to cross-cancer": source - mean,
        "Cross-cancer drop from TIRA": -mean.sub(full, level="task") if len(mean) else mean,
    }
    extra = [
        drop.dropna().reset_index().assign(cohort=name) for name, drop in drops.items() if len(drop)
    ]
    return StudyTable(
        "table_5_ablations",
        "Table 5. AUROC without each part of TIRA",
        pd.concat([rows, *extra]),
        ("model",),
        ("cohort", "task"),
        "It needs the method tira, and ablations.",
    )


def _references(results: Results) -> StudyTable:
    plan, targets = results.plan, results.plan.cross_cancer_targets()
    rows = _where(results, model=_names(("suppression", RANDOM_REFERENCE, "tira")), cohort=targets)
    return StudyTable(
        "table_6_references",
        f"Table 6. AUROC by reference. TIRA's is {plan.sources[plan.source].reference}",
        _with_gaps(rows, _gaps(results, ("tira", RANDOM_REFERENCE), plan.source, targets)),
        ("cohort", "task"),
        ("model",),
        f"It needs a reference, a target, and the ablation {RANDOM_REFERENCE}.",
    )


def _enrichment(results: Results) -> StudyTable:
    rows = [
        {
            "cohort": target,
            **row,
            "model": " minus ".join(filter(None, (str(row["model"]), str(row["minus"])))),
        }
        for target in results.plan.cross_cancer_targets()
        for row in enrichment_rows(results.scores(PAIR, target))
    ]
    return StudyTable(
        "table_7_enrichment",
        "Table 7. Attention on the tumor-lymphocyte interface, where 1 is uniform",
        pd.DataFrame(rows).drop(columns="minus", errors="ignore"),
        ("cohort", "group", "patients"),
        ("model",),
        "It needs a tissue classifier, and a target whose tiles have coordinates.",
    )


def _calibration(results: Results) -> StudyTable:
    targets = results.plan.cross_cancer_targets()
    return StudyTable(
        "table_8_calibration",
        "Table 8. Calibration of the raw probabilities",
        _where(results, model=_names(PAIR), cohort=targets, metric=("ece", "brier")),
        ("cohort", "task", "model"),
        ("metric",),
        _NO_PAIR,
    )


def _validation(results: Results) -> StudyTable:
    plan = results.plan
    rows = _where(results, validation=(plan.plain_validation, *plan.validation), cohort=plan.source)
    stricter = rows["model"][rows["validation"] != plan.plain_validation]
    return StudyTable(
        "source_validation",
        "Source AUROC of the models' own folds, and with the whole pipeline held out",
        rows[rows["model"].isin(stricter)],
        ("model", "validation"),
        ("task",),
        'It needs validation = ["nested", "hospital"], or one of them.',
    )

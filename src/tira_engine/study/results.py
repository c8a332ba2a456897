"""The finished runs' scores, joined to their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from tira_engine.cohorts.score_reading import read_score_table
from tira_engine.cohorts.scores import ScoredCohort
from tira_engine.evaluation.comparison import metric_rows
from tira_engine.study.plan import RANDOM_REFERENCE, SOURCE_CV, Plan
from tira_engine.study.runs import Run

# In the order of the tables' rows.
_NAMES = {
    "abmil": "ABMIL",
    "clam": "CLAM-SB",
    "transmil": "TransMIL",
    "cascade": "CasNet-style cascade",
    "ilra": "ILRA",
    "tira": "TIRA",
    "biology-attention": "TIRA without biology-guided attention",
    "suppression": "TIRA without direction suppression",
    "mmd": "TIRA without MMD",
    "topology": "TIRA without topology supervision",
    RANDOM_REFERENCE: "TIRA with a random reference",
}


def variant_name(variant: str) -> str:
    """What the tables call a method or an ablation. A method not listed here is upper-cased."""
    return _NAMES.get(variant, variant.upper())


class Results:
    """The score tables of a study's runs, and the metrics of each."""

    def __init__(self, plan: Plan, runs: Iterable[Run]) -> None:
        self.plan = plan
        places = {variant: place for place, variant in enumerate(_NAMES)}
        self.runs = sorted(runs, key=lambda run: places.get(run.variant, -1))
        self._scores = {
            (run, name): read_score_table(
                path, run.transfer.targets.get(name, run.transfer.data.cohort).labels()
            )
            for run in self.runs
            for name, path in run.score_files().items()
        }

    def find(self, variant: str, source: str | None = None) -> Run | None:
        """This variant's run with the first encoder, by default on the first source."""
        wanted = (variant, "", self.plan.encoder, source or self.plan.source)
        keyed = {
            (r.variant, r.validation, r.transfer.encoder, r.transfer.source): r for r in self.runs
        }
        return keyed.get(wanted)

    def scores(
        self, variants: Sequence[str], cohort: str, source: str | None = None
    ) -> dict[str, ScoredCohort]:
        """A cohort's scores from each of these variants that was run, by its name in tables."""
        runs = (self.find(variant, source) for variant in variants)
        return {variant_name(run.variant): self._scores[run, cohort] for run in runs if run}

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Every measure of every run on every cohort."""
        rows = [
            _about(self.plan, run, cohort) | row
            for (run, cohort), scores in self._scores.items()
            for row in metric_rows(
                {variant_name(run.variant): self._to_measure(run, cohort, scores)}
            )
        ]
        return pd.DataFrame(rows)

    def _to_measure(self, run: Run, cohort: str, scores: ScoredCohort) -> ScoredCohort:
        """The scores, but without a threshold if that was fitted to these very scores."""
        if cohort == run.transfer.source and not self.plan.follows_paper:
            return replace(scores, thresholds={})
        return scores


def _about(plan: Plan, run: Run, cohort: str) -> dict[str, object]:
    """The columns of `metrics.csv` that say which run and cohort a row is of."""
    source = run.transfer.source
    own = SOURCE_CV if run.validation else plan.source_shift
    return {
        "encoder": run.transfer.encoder,
        "source": source,
        "model": variant_name(run.variant),
        "validation": run.validation or plan.plain_validation,
        "cohort": cohort,
        "shift": own if cohort == source else plan.shift(source, cohort),
    }

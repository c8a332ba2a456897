"""The finished runs' scores, joined to their labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import pandas as pd

from tira_engine.cohorts.cases import Cohort
from tira_engine.cohorts.labels import Labels
from tira_engine.cohorts.score_reading import read_score_table
from tira_engine.cohorts.scores import ScoredCohort
from tira_engine.evaluation.comparison import metric_rows
from tira_engine.study.plan import RANDOM_REFERENCE, SOURCE_CV, Plan
from tira_engine.study.runs import Run

NAMES = {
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


class Results:
    def __init__(self, plan: Plan, runs: Iterable[Run]) -> None:
        self.plan = plan
        self.runs = sorted(runs, key=lambda run: list(NAMES).index(run.variant))
        self._scores = {
            (run, name): read_score_table(
                path, _labels(run.transfer.targets.get(name, run.transfer.data.cohort))
            )
            for run in self.runs
            for name, path in run.score_files().items()
        }

    def find(self, variant: str, source: str | None = None) -> Run | None:
        """The plain run on the primary encoder, by default from the primary source."""
        wanted = (variant, "", self.plan.encoder, source or self.plan.source)
        keyed = {
            (r.variant, r.validation, r.transfer.encoder, r.transfer.source): r for r in self.runs
        }
        return keyed.get(wanted)

    def scores(
        self, variants: Sequence[str], cohort: str, source: str | None = None
    ) -> dict[str, ScoredCohort]:
        """By the readable name of each of these variants that was run."""
        runs = (self.find(variant, source) for variant in variants)
        return {NAMES[run.variant]: self._scores[run, cohort] for run in runs if run}

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """Every measure of every run on every cohort."""
        rows = [
            _about(self.plan, run, cohort) | row
            for (run, cohort), scores in self._scores.items()
            for row in metric_rows({NAMES[run.variant]: self._to_measure(run, cohort, scores)})
        ]
        return pd.DataFrame(rows)

    def _to_measure(self, run: Run, cohort: str, scores: ScoredCohort) -> ScoredCohort:
        """The threshold was fitted to the source's held-out scores, so they are no test of it."""
        if cohort == run.transfer.source and not self.plan.follows_paper:
            return replace(scores, thresholds={})
        return scores


def _labels(cohort: Cohort) -> Labels:
    return Labels({case.patient.id.casefold(): case.patient for case in cohort.cases}, {})


def _about(plan: Plan, run: Run, cohort: str) -> dict[str, object]:
    source = run.transfer.source
    own = SOURCE_CV if run.validation else plan.source_shift
    return {
        "encoder": run.transfer.encoder,
        "source": source,
        "model": NAMES[run.variant],
        "validation": run.validation or plan.plain_validation,
        "cohort": cohort,
        "shift": own if cohort == source else plan.shift(source, cohort),
    }

"""Scoring many inputs, here or on a cluster. One that fails does so alone, and none is redone."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tira_engine.bags.inputs import Input
from tira_engine.bags.options import EmbedOptions
from tira_engine.core.errors import FullerResultError, InTheWayError, TiraError
from tira_engine.core.names import folder_key
from tira_engine.export.score_table import SCORES_FILE
from tira_engine.models.card import ModelCard
from tira_engine.models.folder import Model, model_of
from tira_engine.prediction.pipeline import Watch, predict
from tira_engine.prediction.result import Prediction, Status, TileMaps, failure
from tira_engine.runs import slide_folder
from tira_engine.runs.cluster import Cluster, run_each
from tira_engine.runs.contents import (
    Failure,
    Stored,
    read_failures,
    stored_result,
    stored_results,
    write_failures,
)
from tira_engine.runs.origin import Origin, is_lasting, named_for_folder, scoring_work
from tira_engine.runs.summary import make_way_for_tables, write_tables
from tira_engine.slides.region import Region
from tira_engine.storage.own_files import locked

# Writing the tables of thousands of slides is slow. The next write waits this many times as long.
_SUMMARY_SPACING = 20


@dataclass(frozen=True)
class Outcome:
    """What became of one input. `remark` says what became of its earlier result."""

    item: Input
    result: Prediction
    remark: str = ""

    @property
    def is_failure(self) -> bool:
        return self.result.status == Status.FAILED


@dataclass(frozen=True)
class PredictJob:
    """What is the same for every input of a run."""

    model_folder: Path | None
    card: ModelCard
    out: Path
    options: EmbedOptions = field(default_factory=EmbedOptions)
    min_tumor_mm2: float | None = None
    from_bounds_origin: bool = True
    tumor: Region | None = None
    organ: str | None = None

    def model(self) -> Model:
        """Load the model. The job holds only its folder, so that it is small to send to workers."""
        return model_of(self.model_folder, self.card)

    def run(self, item: Input, watch: Watch | None = None) -> Outcome:
        """Score one input and write its folder. The outcome's result has no tiles."""
        origin, earlier = self._origin_and_earlier(item)
        if earlier and earlier.origin.still_holds_for(origin):
            slide_folder.tie_to_patient(self.out, item.name, origin)
        origin = origin.model_copy(update={"work": self._work(item)})
        result = slide_folder.finished_result(self.out, item.name, origin)
        were_aside = slide_folder.earlier_folders(self.out, item.name)
        if result is None or not is_lasting(result.tiling):
            slide_folder.require_own_files(self.out, item.name)
            result = self._predict(item, watch)
            try:
                result = self._write(result, origin)
            except FullerResultError:
                if earlier is None or not slide_folder.asks_the_same(result, earlier.result):
                    raise
                return Outcome(item, earlier.result, "This is the earlier, fuller result.")
        tiling = replace(result.tiling, xy_px=None, xy_um=None)
        light = replace(result, tiling=tiling, maps=TileMaps())
        aside = slide_folder.earlier_folders(self.out, item.name) - were_aside
        remark = f"Its earlier result is now in {aside.pop()}" if aside else ""
        return Outcome(replace(item, name=result.name), light, remark)

    def _origin_and_earlier(self, item: Input) -> tuple[Origin, Stored | None]:
        """The input's origin and its stored result. With no patient given, the stored one stays."""
        origin = Origin.of(item, use_cache=self.options.use_cache)
        earlier = stored_result(self.out, item.name)
        failed = read_failures(self.out).get(folder_key(item.name))
        if item.patient is not None:
            patient = item.patient
        elif earlier and earlier.origin.still_holds_for(origin):
            patient = earlier.origin.patient
        else:
            patient = failed.patient if failed and failed.place == origin.place else ""
        is_trained = patient.casefold() in map(str.casefold, self.card.training.patients)
        tie = Origin(patient=patient, is_training_patient=is_trained)
        return origin.with_patient_of(tie), earlier

    def _work(self, item: Input) -> str:
        stated = (self.min_tumor_mm2, self.tumor and self.tumor.as_plain_values(), self.organ)
        return scoring_work(item, self.options, self.card, stated, self.from_bounds_origin)

    def _predict(self, item: Input, watch: Watch | None) -> Prediction:
        return predict(
            item,
            self.model(),
            self.options,
            min_tumor_mm2=self.min_tumor_mm2,
            tumor=self.tumor,
            organ=self.organ,
            watch=watch,
        )

    def _write(self, result: Prediction, origin: Origin) -> Prediction:
        return slide_folder.write_slide_folder(
            result,
            self.out,
            origin,
            from_bounds_origin=self.from_bounds_origin,
            use_cache=self.options.use_cache,
        )

    def failed(self, item: Input, error: TiraError) -> Outcome:
        """Record a failure. An earlier result stands, unless its input is known to have changed."""
        result = failure(item.name, item.path, self.card, error)
        with locked(self.out):
            origin, earlier = self._origin_and_earlier(item)
            if earlier and earlier.origin.still_holds_for(origin):
                return Outcome(item, result, "The tables keep its earlier result.")
            if earlier and origin.is_of_same_input(earlier.origin):
                slide_folder.set_aside(self.out, item.name)
            elif earlier:
                # Another run has meanwhile given the name to a namesake.
                item = replace(item, name=slide_folder.free_name(self.out, item.name))
                result = replace(result, name=item.name)
            row = Failure.of(result, origin, is_missing=not os.path.lexists(item.path))
            write_failures(read_failures(self.out) | {folder_key(item.name): row}, self.out)
        return Outcome(item, result)


def named_in(out: Path, inputs: Sequence[Input], *, use_cache: bool = True) -> list[Input]:
    """The inputs under the names that their results have, or will have, in an output folder."""
    outputs = {stored.result.name: stored.origin for stored in stored_results(out)}
    return named_for_folder(inputs, outputs, use_cache=use_cache)


def predict_all(
    inputs: Sequence[Input],
    job: PredictJob,
    watch: Watch | None = None,
    cluster: Cluster | None = None,
) -> Iterator[Outcome]:
    """Yield each outcome once it is written. The tables are kept up to date along the way."""
    # A damaged model ends the run, and is not blamed on each slide.
    job.model()
    with locked(job.out):
        make_way_for_tables(job.out, with_patients=any(item.patient for item in inputs))
        _forget_passing_failures(job.out)
    inputs = named_in(job.out, inputs, use_cache=job.options.use_cache)

    def summarize() -> None:
        with locked(job.out):
            write_tables(job.out, [item.name for item in inputs])

    work, due_at = partial(job.run, watch=None if cluster else watch), 0.0
    try:
        for item, done in run_each(work, inputs, cluster):
            outcome = job.failed(item, done) if isinstance(done, TiraError) else done
            if (started := time.monotonic()) >= due_at:
                # On Windows, a look at the table in a spreadsheet locks it. The run goes on.
                with suppress(OSError, InTheWayError):
                    summarize()
                due_at = started + _SUMMARY_SPACING * (time.monotonic() - started)
            yield outcome
    finally:
        summarize()


def _forget_passing_failures(out: Path) -> None:
    """Forget the inputs that did not exist, or every failure if `scores.csv` was deleted."""
    failures = read_failures(out) if (out / SCORES_FILE).exists() else {}
    write_failures({key: row for key, row in failures.items() if not row.is_missing}, out)

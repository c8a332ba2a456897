"""Many inputs, one after another. One that fails does so alone."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tira_engine.bags.bag import Tiling
from tira_engine.bags.inputs import Input
from tira_engine.bags.options import EmbedOptions
from tira_engine.export.folder import write_slide_folder, write_summary
from tira_engine.models.folder import Model
from tira_engine.prediction.pipeline import Watch, predict
from tira_engine.prediction.result import Prediction, TileMaps, failure

_SUMMARY_EVERY_S = 10.0


@dataclass(frozen=True)
class PredictJob:
    """What is the same for every input of a run."""

    model: Model
    out: Path
    options: EmbedOptions = field(default_factory=EmbedOptions)
    min_tumor_mm2: float | None = None
    from_bounds_origin: bool = True

    def run(self, item: Input, watch: Watch | None = None) -> Prediction:
        """Score one input and write its folder. Returns the result without its tiles."""
        try:
            result = predict(
                item, self.model, self.options, min_tumor_mm2=self.min_tumor_mm2, watch=watch
            )
            write_slide_folder(
                result,
                self.out,
                from_bounds_origin=self.from_bounds_origin,
                use_cache=self.options.use_cache,
            )
        except Exception as error:
            return failure(item.name, item.path, self.model.card, error)
        tiling = Tiling(result.tiling.count, result.tiling.total, slide=result.tiling.slide)
        return replace(result, tiling=tiling, maps=TileMaps())


def predict_all(
    inputs: Sequence[Input], job: PredictJob, watch: Watch | None = None
) -> Iterator[Prediction]:
    """Yield each result as it is written. The two tables are kept up to date along the way."""
    job.out.mkdir(parents=True, exist_ok=True)
    results: list[Prediction] = []
    written_at = time.monotonic()
    try:
        for item in inputs:
            results.append(job.run(item, watch))
            if time.monotonic() - written_at > _SUMMARY_EVERY_S:
                write_summary(results, job.out)
                written_at = time.monotonic()
            yield results[-1]
    finally:
        if results:
            write_summary(results, job.out)

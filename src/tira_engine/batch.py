"""Many inputs, here or on a cluster. One that fails does so alone; one that is done is skipped."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from tira_engine import cache
from tira_engine.bags.bag import SlideSource, Tiling
from tira_engine.bags.container import stamp_of
from tira_engine.bags.feature_file import read_bag, write_bag
from tira_engine.bags.inputs import Input, embed_with
from tira_engine.bags.options import EmbedOptions
from tira_engine.cluster import Cluster, run_each
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.errors import DamagedFileError, TiraError
from tira_engine.export.folder import (
    finished_result,
    set_aside,
    stored_results,
    write_slide_folder,
    write_summary,
)
from tira_engine.models.card import ModelCard
from tira_engine.models.folder import Model, model_of
from tira_engine.names import safe_name
from tira_engine.prediction.pipeline import Watch, predict
from tira_engine.prediction.result import Prediction, TileMaps, failure
from tira_engine.prediction.result_file import RESULT_FILE
from tira_engine.progress import OnProgress, quiet
from tira_engine.slides.quality import Flaw
from tira_engine.slides.region import Region

_SUMMARY_EVERY_S = 10.0
# In a folder of thousands, the tables wait this many times their own cost.
_SUMMARY_SPACING = 20


def _stamp(item: Input, options: EmbedOptions, *settings: object) -> str:
    """Names all that an output depends on, so that a rerun can tell whether it still holds."""
    digest = cache.content_digest(item.files(), remember=options.use_cache and item.kind != "tiles")
    chosen = replace(options, use_cache=True, encoder_dir=None, region=None)
    region = options.region and options.region.identity()
    return cache.key_of(version("napari-tira"), item, digest, chosen, region, *settings)


def _is_lasting(tiling: Tiling) -> bool:
    """A failed read may be a passing fault of the disk or network, so it is tried again."""
    return Flaw.DAMAGE not in tiling.flawed[:, 2]


def _require_no_namesake(
    item: Input, earlier: SlideSource | None, output: Path, options: EmbedOptions
) -> None:
    """A slide that has moved or changed replaces its own output, but never another slide's."""
    if item.kind != "slide" or earlier is None or not (other := Path(earlier.path)).exists():
        return
    if item.path.resolve() in (other, other.parent):
        return
    with suppress(TiraError, OSError):
        if cache.content_digest(item.files(), remember=options.use_cache) == earlier.digest:
            return
    raise TiraError(
        f"{output} belongs to {other}, which is another slide than {item.path}. Choose another "
        "--out, or delete it."
    )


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
        """Each worker loads its own."""
        return model_of(self.model_folder, self.card)

    def run(self, item: Input, watch: Watch | None = None) -> Prediction:
        """Score one input and write its folder. Returns the result without its tiles."""
        card = self.card.model_dump_json()
        stated = (self.min_tumor_mm2, self.tumor and self.tumor.identity(), self.organ)
        stamp = _stamp(item, self.options, card, stated, self.from_bounds_origin)
        result = finished_result(self.out, item.name, stamp)
        if result is None or not _is_lasting(result.tiling):
            result = predict(
                item,
                self.model(),
                self.options,
                min_tumor_mm2=self.min_tumor_mm2,
                tumor=self.tumor,
                organ=self.organ,
                watch=watch,
            )
            write_slide_folder(
                result,
                self.out,
                from_bounds_origin=self.from_bounds_origin,
                use_cache=self.options.use_cache,
                stamp=stamp,
            )
        tiling = replace(result.tiling, xy_px=None, xy_um=None)
        return replace(result, tiling=tiling, maps=TileMaps())

    def failed(self, item: Input, error: TiraError) -> Prediction:
        """An earlier result stands if its slide is merely out of reach, as on an unplugged disk."""
        if item.path.exists():
            set_aside(self.out, item.name)
        return failure(item.name, item.path, self.card, error)


def predict_all(
    inputs: Sequence[Input],
    job: PredictJob,
    watch: Watch | None = None,
    cluster: Cluster | None = None,
) -> Iterator[Prediction]:
    """Yield each result as it is written. The two tables are kept up to date along the way."""
    # A damaged model ends the run, and is not blamed on each slide.
    job.model()
    job.out.mkdir(parents=True, exist_ok=True)
    for item in inputs:
        folder = job.out / safe_name(item.name)
        for earlier in stored_results([folder / RESULT_FILE]):
            _require_no_namesake(item, earlier.tiling.slide, folder, job.options)
    results: dict[Input, Prediction] = {}
    due_at = time.monotonic() + _SUMMARY_EVERY_S

    def summarize() -> None:
        write_summary([results[item] for item in inputs if item in results], job.out)

    work = partial(job.run, watch=None if cluster else watch)
    try:
        for item, outcome in run_each(work, inputs, cluster):
            results[item] = job.failed(item, outcome) if isinstance(outcome, TiraError) else outcome
            if (started := time.monotonic()) > due_at:
                # On Windows, a look at the table in a spreadsheet locks it. The run goes on.
                with suppress(OSError):
                    summarize()
                cost_s = time.monotonic() - started
                due_at = time.monotonic() + max(_SUMMARY_EVERY_S, _SUMMARY_SPACING * cost_s)
            yield results[item]
    finally:
        if results:
            summarize()


@dataclass(frozen=True)
class EmbedJob:
    spec: EncoderSpec
    out: Path
    options: EmbedOptions = field(default_factory=EmbedOptions)

    def run(self, item: Input, on_progress: OnProgress = quiet) -> str:
        """Write one feature file, and say what became of it."""
        path = self.out / f"{safe_name(item.name)}.h5"
        stamp = _stamp(item, self.options, self.spec.recipe)
        if path.exists() and (tiling := self._kept(item, path, stamp)):
            return f"{tiling.count:,} tiles, embedded before"
        bag = embed_with(self.spec, item, self.options, on_progress)
        write_bag(bag, path, stamp)
        return f"{bag.tiling.count:,} tiles"

    def _kept(self, item: Input, path: Path, stamp: str) -> Tiling | None:
        """The tiles of a file that still holds. One that cannot be made again is never replaced."""
        try:
            # In full, since only that checks the features against their checksums.
            bag = read_bag(path)
        except DamagedFileError:
            return None
        except TiraError:
            bag = None
        if bag is None or bag.layout or self.spec.recipe.differences(bag.recipe):
            raise TiraError(
                f"{path} holds features that were made another way. Choose another --out, or "
                "delete it."
            )
        _require_no_namesake(item, bag.tiling.slide, path, self.options)
        return bag.tiling if stamp_of(path) == stamp and _is_lasting(bag.tiling) else None

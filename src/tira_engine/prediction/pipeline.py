"""From an input to a result. The viewer, the command line and the API all go through here."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from tira_engine.bags.bag import Bag
from tira_engine.bags.from_slide import SlideEmbedding
from tira_engine.bags.inputs import Input, embed_with, stored_bag
from tira_engine.bags.options import EmbedOptions
from tira_engine.bags.subset import restrict
from tira_engine.core.errors import CancelledError, NotAssessableError
from tira_engine.core.organs import known_organ
from tira_engine.core.progress import OnProgress, Progress, quiet
from tira_engine.encoders.lookup import encoder_for
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.models.folder import Model
from tira_engine.prediction.calls import for_organ
from tira_engine.prediction.result import ModelInfo, Prediction, Status
from tira_engine.prediction.scoring import as_model, as_outline, score_bag
from tira_engine.slides.opening import open_slide
from tira_engine.slides.region import Region

FIRST_SCORE_TILES = 128
USUAL_SAMPLE_TILES = 512
_UPDATE_EVERY_S = 1.5
# After a provisional score, wait this many times as long as it took, so the run is hardly slowed.
_UPDATE_SPACING = 25


@dataclass(frozen=True)
class Watch:
    """Ways to follow a prediction while it runs, and to stop it.

    Attributes:
        on_progress: Called with a `Progress` as the work goes on.
        on_provisional: Called now and then with the `Prediction` of the tiles read so far.
        stop: Setting it ends the work, with a partial result if any tile has been embedded.
        sampled_tiles: How many tiles to read in a scattered order, before the rest are read in
            the quickest one. An early result is a fair sample only of scattered tiles. By default
            512, or all tiles if there is an `on_provisional`.
    """

    on_progress: OnProgress = quiet
    on_provisional: Callable[[Prediction], None] | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    sampled_tiles: int | None = None


def predict(
    source: Input | Bag | Path | str,
    model: Model | Path | str | None = None,
    options: EmbedOptions | None = None,
    *,
    min_tumor_mm2: float | None = None,
    tumor: Region | Path | str | None = None,
    organ: str | None = None,
    watch: Watch | None = None,
) -> Prediction:
    """Score a slide, a feature file, a folder of tile images or a bag.

    Args:
        source: The input, or its path.
        model: A loaded model or its folder; by default the starter model.
        options: How to read the input: its resolution, a region, a limit on the tiles.
        min_tumor_mm2: The least tumor that gets a score, in place of the model's own limit. 0
            turns the check for tumor off.
        tumor: A person's outline of the tumor, or a GeoJSON file with one. The tiles inside it
            are pooled, whatever the tissue classifier says.
        organ: "colorectal", "gastric", "endometrial" or "other". Outside the model's own organs
            there is a score but no call. By default the model's own is assumed.
        watch: Callbacks for progress and provisional scores, and an event that stops the work.

    Returns:
        The result. If the input is unfit to score, as when no tumor is found, its status is
            "not_assessable" and its `reason` says why.

    Raises:
        TiraError: If the input or the model cannot be read, the features were not made with the
            model's recipe, or the work is stopped before any tile is embedded.
    """
    item = source if isinstance(source, Bag) else Input.at(source)
    model, tumor, organ = as_model(model), as_outline(tumor), organ and known_organ(organ)
    options, watch = options or EmbedOptions(), watch or Watch()
    path = "" if isinstance(item, Bag) else str(item.path.absolute())

    def score(bag: Bag) -> Prediction:
        return replace(score_bag(bag, model, min_tumor_mm2, tumor=tumor, organ=organ), source=path)

    try:
        if isinstance(item, Bag):
            return score(restrict(item, options))
        if options.stated and item.kind != "features":
            options.stated.require_agreement(StatedRecipe.of(model.card.recipe), "The model")
        if item.kind == "slide":
            return _predict_slide(item, model, options, score, watch)
        return score(_bag(item, model, options, watch))
    except NotAssessableError as error:
        info = ModelInfo.of(model.card)
        refused = Prediction(item.name, Status.NOT_ASSESSABLE, info, path, (error.note,))
        return for_organ(refused, organ)


def _bag(item: Input, model: Model, options: EmbedOptions, watch: Watch) -> Bag:
    if item.kind == "features":
        return stored_bag(item, replace(options, stated=options.stated or model.card.statement))
    spec = encoder_for(model.card.recipe, options.encoder_dir, watch.on_progress)
    return embed_with(spec, item, options, _cancellable(watch))


def _cancellable(watch: Watch) -> OnProgress:
    """The progress callback, made to raise `CancelledError` once the stop is set."""

    def report(progress: Progress) -> None:
        if watch.stop.is_set():
            raise CancelledError("Stopped before any tile was embedded.")
        watch.on_progress(progress)

    return report


def _predict_slide(
    item: Input,
    model: Model,
    options: EmbedOptions,
    score: Callable[[Bag], Prediction],
    watch: Watch,
) -> Prediction:
    spec = encoder_for(model.card.recipe, options.encoder_dir, watch.on_progress)
    with open_slide(item.path, follows_icc=spec.recipe.follows_icc) as slide:
        embedding = SlideEmbedding(slide, spec, options, _cancellable(watch))

        try:
            _advance(embedding, lambda: score(embedding.bag(item.name)), watch)
        except CancelledError:
            if not embedding.seen():
                raise
        watch.on_progress(Progress("Scoring"))
        return score(embedding.bag(item.name))


def _advance(embedding: SlideEmbedding, score: Callable[[], Prediction], watch: Watch) -> None:
    """Embed the slide, and pass on a provisional score whenever one is due."""
    due_at = 0.0
    sampled_tiles = watch.sampled_tiles or (None if watch.on_provisional else USUAL_SAMPLE_TILES)
    with closing(embedding.advance(sampled_tiles)) as steps:
        for seen in steps:
            if watch.on_provisional and seen >= FIRST_SCORE_TILES and time.monotonic() >= due_at:
                started = time.monotonic()
                watch.on_provisional(score())
                cost_s = time.monotonic() - started
                due_at = time.monotonic() + max(_UPDATE_EVERY_S, _UPDATE_SPACING * cost_s)

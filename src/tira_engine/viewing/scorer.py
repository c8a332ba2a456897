"""Scoring for a viewer, on a background thread: one slide, or all that wait in the worklist."""

import importlib
import sys
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tira_engine.bags.inputs import Input
from tira_engine.bags.options import EmbedOptions
from tira_engine.core.errors import CancelledError, TiraError, explain
from tira_engine.core.notes import Note
from tira_engine.core.progress import Progress
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.models.card import ModelCard
from tira_engine.prediction.result import Prediction, failure
from tira_engine.slides.region import Region
from tira_engine.viewing.entry import Entry
from tira_engine.viewing.link import Link
from tira_engine.viewing.slide_changes import slide_fingerprint
from tira_engine.viewing.worklist import Worklist

if TYPE_CHECKING:
    from tira_engine.models.folder import Model


def _keep_triton_out() -> None:
    """Keep torch from importing Triton, if the graphics driver (Mesa) has loaded LLVM.

    Triton brings its own LLVM, and the two crash the process.
    Nothing here compiles kernels, and torch does without Triton when it cannot be imported.
    """
    if sys.platform == "linux" and "libLLVM" in Path("/proc/self/maps").read_text(errors="replace"):
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Features:
    """A feature file of the open slide, and its recipe if the user has had to state one."""

    path: Path
    stated: StatedRecipe | None = None


@dataclass(frozen=True)
class Choices:
    """What the user has chosen to score, in place of the whole slide's own pixels.

    Attributes:
        region: The part of the slide to score, in level-0 pixels.
        tumor: A person's outline of the tumor, in level-0 pixels.
        features: A feature file to score instead of the pixels.
    """

    region: Region | None = None
    tumor: Region | None = None
    features: Features | None = None


@dataclass(frozen=True)
class Scorer:
    """A model, by its folder ('' for the starter) and card, and the worklist that it fills."""

    folder: str
    card: ModelCard
    worklist: Worklist

    def model(self) -> "Model":
        """The loaded model. Call this off the window's thread."""
        _keep_triton_out()
        # Imported late, because it imports torch, which takes seconds.
        from tira_engine.models.folder import model_of

        return model_of(self.folder, self.card)

    def prepare(self) -> None:
        """Check the model, and import now what Predict would keep the user waiting for."""
        self.model()
        for module in ("encoders.runtime", "prediction.pipeline"):
            importlib.import_module(f"tira_engine.{module}")

    def _predict(
        self,
        entry: Entry,
        link: Link,
        choices: Choices,
        *,
        is_shown: bool = True,
    ) -> Prediction:
        model = self.model()
        from tira_engine.prediction.pipeline import Watch, predict

        item, features = replace(Input.at(entry.path), name=entry.name), choices.features
        if features is not None:
            item = Input(features.path, entry.name, "features", slide=entry.path)
        stated = features.stated if features else None
        options = EmbedOptions(mpp=entry.mpp, region=choices.region, stated=stated)
        watch = Watch(link.report, link.share if is_shown else None, link.stop)
        return predict(item, model, options, tumor=choices.tumor, watch=watch)

    def score(self, entry: Entry, choices: Choices, link: Link) -> Prediction:
        """Score a slide. A result of the whole slide's own pixels is kept in the worklist."""
        made_from = slide_fingerprint(entry.path)
        result = entry.named(self._predict(entry, link, choices))
        try:
            if choices == Choices():
                self.worklist.record(entry, self.card, result, made_from)
        except (TiraError, OSError) as error:
            return replace(
                result, notes=(*result.notes, Note("not_saved", f"Not saved. {explain(error)}"))
            )
        return result

    def score_waiting(self, idle: threading.Event, link: Link) -> None:
        """Try each unfinished slide once, also those added meanwhile. Pause while `idle` is clear.

        Each entry is passed to `link.share` once it has been tried.
        """
        tried = set()
        while not link.stop.is_set():
            entries = self.worklist.entries(self.card)
            waiting = [e for e in entries if not e.is_finished and (e.path, e.mpp) not in tried]
            if not waiting:
                return
            tried.add((waiting[0].path, waiting[0].mpp))
            self._score_listed(waiting[0], idle, link)
            link.share(waiting[0])

    def _score_listed(self, entry: Entry, idle: threading.Event, link: Link) -> None:
        def report(step: Progress) -> None:
            while not idle.wait(0.1) and not link.stop.is_set():
                link.report(Progress("Paused for the open slide"))
            link.report(replace(step, stage=f"{entry.name}. {step.stage}"))

        # A model that cannot be loaded ends the run, and is not blamed on each slide.
        self.model()
        made_from = slide_fingerprint(entry.path)
        try:
            result = self._predict(entry, replace(link, report=report), Choices(), is_shown=False)
        except CancelledError:
            return
        except Exception as error:
            result = failure(entry.name, entry.path, self.card, error)
        if self.worklist.entries(self.card, entry.path):
            self.worklist.record(entry, self.card, result, made_from)

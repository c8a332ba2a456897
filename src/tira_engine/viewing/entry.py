"""One line of the worklist."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tira_engine.bags.inputs import Input
from tira_engine.core.names import unnumbered
from tira_engine.prediction.result import Prediction, Status


@dataclass(frozen=True)
class Entry:
    """A slide of the worklist, under one model.

    Attributes:
        path: The slide's file or folder, with links followed.
        name: Its name in the list and in exports. No other slide of the list has it.
        mpp: The microns per pixel that the user gave, if any.
        scores: Its row of `scores.csv` by column, once it has a result or has failed.
        organ: The organ that the user named, if any.
        has_old_starter_result: Whether the withdrawn starter model left a result of it.
    """

    path: Path
    name: str
    mpp: float | None = None
    scores: dict[str, Any] | None = None
    organ: str | None = None
    has_old_starter_result: bool = False

    @property
    def is_finished(self) -> bool:
        """Whether it has a result from all of its tiles, so that a run can skip it."""
        row = self.scores
        return row is not None and row["status"] != Status.FAILED and not row["partial"]

    def named(self, result: Prediction) -> Prediction:
        """The result under this name. If that is a link's, the target's name is removed too."""
        stem = unnumbered(self.name)
        is_linked = Input.at(self.path).name not in (self.name, stem)
        source = str(self.path.with_stem(stem)) if is_linked else result.source
        return replace(result, name=self.name, source=source)

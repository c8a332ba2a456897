"""The frozen result that the viewer, the command line and the API all get."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Self

from tira_engine.bags.bag import Tiling
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError, note_of
from tira_engine.core.notebook import html_table
from tira_engine.core.notes import Note
from tira_engine.core.tasks import DEFAULT_TASKS, task_named
from tira_engine.core.tissue import DEFAULT_TISSUES, TissueSet
from tira_engine.models.card import ModelCard
from tira_engine.models.withdrawn import OLD_STARTER_ID, OLD_STARTER_NOTE
from tira_engine.prediction.sampling import SETTLED_FROM_TILES
from tira_engine.prediction.score import Score
from tira_engine.slides.region import Region

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Status(StrEnum):
    """Whether an input was scored, was refused as unfit to score, or could not be processed."""

    OK = "ok"
    NOT_ASSESSABLE = "not_assessable"
    FAILED = "failed"


@dataclass(frozen=True, repr=False)
class ModelInfo:
    """What a result keeps of its model, so that it can be shown without the model.

    Attributes:
        name: The model's name.
        id: A short hash of its weights. A calibrated copy has the same one.
        summary: A few sentences on what it is and how well it did.
        organs: The organs that it was trained on, if they are known.
        tasks: The names of the tasks that it scores, the main one first.
        outputs: The tasks that have a column in tables and in `TileMaps.evidence`. They are
            `tasks`, except that a default model trained without TMB labels still has that column.
        tissues: The classes of its tissue classifier.
    """

    name: str
    id: str
    summary: tuple[str, ...]
    organs: tuple[str, ...] = ()
    tasks: tuple[str, ...] = DEFAULT_TASKS
    outputs: tuple[str, ...] = DEFAULT_TASKS
    tissues: TissueSet = DEFAULT_TISSUES

    @classmethod
    def of(cls, card: ModelCard) -> Self:
        """The record of the model with this card."""
        summary, tasks = tuple(card.summary()), tuple(card.tasks)
        return cls(
            card.name, card.weights_id, summary, card.organs, tasks, card.outputs, card.tissues
        )

    @property
    def task_labels(self) -> str:
        """The tasks as a phrase, such as "MSI and TMB"."""
        *first, last = (task_named(task).label for task in self.tasks)
        return f"{', '.join(first)} and {last}" if first else last

    def __repr__(self) -> str:
        return f"<ModelInfo {self.name!r} ({self.id}): {self.task_labels}>"

    def _repr_html_(self) -> str:
        rows = {
            "Tasks": self.task_labels,
            "Organs": ", ".join(self.organs) or "not recorded",
            "Tissue classes": ", ".join(self.tissues.codes),
            "Summary": " ".join(self.summary),
        }
        return html_table(f"{self.name} ({self.id})", rows.items())


@dataclass(frozen=True)
class Piece:
    """A piece of tissue that lies apart from the others on the slide.

    Attributes:
        center_px: Its (x, y) in level-0 pixels, if those are known.
        area_mm2: Its whole area.
        pooled_mm2: The part of it that went into the slide's score.
        scores: What it would score alone, by task. Empty for a slide's only piece, for a tiny
            one, and in a sample.
    """

    center_px: tuple[int, int] | None
    area_mm2: float
    pooled_mm2: float
    scores: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class TileMaps:
    """Values for each of a result's N tiles. Each is None if it is not known.

    Attributes:
        probabilities: (N, classes), in the order of `Prediction.tissues`.
        pooled: (N,) flags of the tiles that went into the score.
        attention: (N,) weights that sum to 1, and are 0 for tiles that were not pooled.
        interface: (N,) flags of the tumor tiles that have lymphocytes nearby.
        evidence: (N, outputs): how far each score would fall without the tile.
            `Prediction.evidence` gives one task's column.
        tumor: (N,) flags of the tiles that were taken as the tumor.
        described: (N,) flags of the tiles that the descriptors cover. None if they cover all.
    """

    probabilities: Floats | None = None
    pooled: Flags | None = None
    attention: Floats | None = None
    interface: Flags | None = None
    evidence: Floats | None = None
    tumor: Flags | None = None
    described: Flags | None = None

    def _shapes(self) -> dict[str, str]:
        return {name: str(array.shape) for name, array in vars(self).items() if array is not None}

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name} {shape}" for name, shape in self._shapes().items())
        return f"<TileMaps: {shapes or 'none'}>"

    def _repr_html_(self) -> str:
        return html_table("TileMaps", self._shapes().items())


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """All that was found for one slide, feature file, tile folder or bag.

    Attributes:
        name: The input's name.
        status: "ok", "not_assessable" or "failed".
        model: The model that gave it, with its tasks, tissue classes and organs.
        source: The input's path. Empty for a bag.
        notes: Remarks on the result. If there is no score, the first one says why.
        scores: A `Score` by task name. Empty unless the status is "ok".
        descriptors: The spatial descriptors by name. One that has no meaning here is NaN.
        tiling: Which tiles were used, and where they lie.
        maps: The values of each tile.
        precision: The number format that the encoder ran in, such as "fp32".
        trained_on: Whether the name is that of one of the model's training patients.
        tumor_mm2: The area that was taken as tumor, or NaN if the model cannot tell.
        is_outlined: Whether that tumor is a person's outline.
        organ: The organ that the calls are for.
        organ_assumed: Whether that is the model's own organ, because none was named.
        outline: The shapes of the person's outline, in level-0 pixels.
        pieces: The pieces of tissue that were pooled, the one with most pooled tiles first.
            Empty if the tiles have no positions.
    """

    name: str
    status: Status
    model: ModelInfo
    source: str = ""
    notes: tuple[Note, ...] = ()
    scores: Mapping[str, Score] = field(default_factory=dict)
    descriptors: Mapping[str, float] = field(default_factory=dict)
    tiling: Tiling = field(default_factory=lambda: Tiling(0, 0))
    maps: TileMaps = field(default_factory=TileMaps)
    precision: str = ""
    trained_on: bool = False
    tumor_mm2: float = math.nan
    is_outlined: bool = False
    organ: str = ""
    organ_assumed: bool = False
    outline: Region | None = None
    pieces: tuple[Piece, ...] = ()

    def __post_init__(self) -> None:
        # Done here, so that every result of those weights is marked, whether new or from a file.
        if self.model.id == OLD_STARTER_ID and OLD_STARTER_NOTE not in self.notes:
            object.__setattr__(self, "notes", (*self.notes, OLD_STARTER_NOTE))

    @property
    def reason(self) -> str:
        """The code of the refusal or failure, such as "no_tumor". Empty if there is a score."""
        return "" if self.status == Status.OK else self.notes[0].code

    @property
    def tissues(self) -> TissueSet:
        """The tissue classes, in the order of the columns of `maps.probabilities`."""
        return self.model.tissues

    @property
    def is_partial(self) -> bool:
        """Whether only a sample of the tiles was used."""
        return self.tiling.is_partial

    @property
    def is_settled(self) -> bool:
        """Whether the tiles not yet seen are unlikely to move any score by more than 0.05."""
        is_enough = not self.is_partial or self.tiling.count >= SETTLED_FROM_TILES
        return is_enough and bool(self.scores) and all(s.is_narrow for s in self.scores.values())

    @property
    def headline(self) -> str:
        """The scores and their calls in one line, or the status if there is no score."""
        scores = "; ".join(score.headline for score in self.scores.values())
        return scores or self.status.replace("_", " ")

    def evidence(self, task: str) -> Floats | None:
        """Each tile's evidence for a task: how far the score would fall without that tile.

        Args:
            task: The name of one of the model's tasks.

        Returns:
            (N,) values, which are 0 for tiles that were not pooled. None if the task has no
                score, or the model's method gives no evidence.

        Raises:
            TiraError: If the model has no such task.
        """
        task, outputs = task_named(task).name, self.model.outputs
        if task not in outputs:
            text = f"The model {self.model.name} scores {self.model.task_labels}, and not {task}."
            raise TiraError(Note("unknown_task", text, task=task))
        if self.maps.evidence is None or task not in self.scores:
            return None
        return self.maps.evidence[:, outputs.index(task)]

    def to_frame(self) -> "pd.DataFrame":
        """The tile table: one row a tile, with the columns of `tiles.csv`.

        `x`, `y` and `size` are in level-0 pixels. A value that is not known is NaN.
        """
        from tira_engine.prediction.display.tile_table import tile_table

        return tile_table(self)

    def plot(self) -> "Figure":
        """Draw the scores, the maps and the notes, or the reason why there is no score.

        The maps are drawn on the slide if its file is still where it was. Tiles without positions
        get charts of their classes, attention and evidence instead.

        Returns:
            A figure, which a notebook shows and `savefig` writes. It opens no window.
        """
        from tira_engine.prediction.display.figure import result_figure

        return result_figure(self)

    def __repr__(self) -> str:
        reason = f" ({self.reason})" if self.reason else ""
        return (
            f"<Prediction {self.name!r}: {self.headline}{reason}; {self._tiles}; "
            f"notes: {', '.join(dict.fromkeys(note.code for note in self.notes)) or 'none'}>"
        )

    def _repr_html_(self) -> str:
        rows = [
            (score.label, f"{score.probability:.2f}, {score.verdict}. {score.details}")
            for score in self.scores.values()
        ] or [("Status", f"{self.headline} ({self.reason})")]
        tumor = f", with {self.tumor_mm2:.2f} mm2 of tumor" if self.tumor_mm2 > 0 else ""
        rows.append(("Tissue", self._tiles + tumor))
        rows += [("Note", note) for note in self.notes]
        rows.append(("Model", f"{self.model.name} ({self.model.id})"))
        return html_table(self.name, rows)

    @property
    def _tiles(self) -> str:
        total = f" of {self.tiling.total:,}" if self.is_partial else ""
        return f"{self.tiling.count:,}{total} tiles"


def failure(name: str, path: Path, card: ModelCard, error: Exception) -> Prediction:
    """The result for an input that raised an error, so that a run of many can list it."""
    return Prediction(
        name, Status.FAILED, ModelInfo.of(card), str(path.absolute()), (note_of(error),)
    )

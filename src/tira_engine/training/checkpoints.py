"""The networks that a training has finished so far, kept on disk so that it can resume."""

import copy
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tira_engine.core.errors import TiraError
from tira_engine.models.weights import Net, read_weights, write_weights
from tira_engine.storage.files import write_text
from tira_engine.training.curves import Epoch


@dataclass(frozen=True)
class Checkpoints:
    """`curves` collects each network's learning curve by (stage, fold), resumed ones included."""

    folder: Path
    curves: dict[tuple[int, int | None], list[Epoch]] = field(default_factory=dict)

    def trained(
        self,
        stage: int,
        fold: int | None,
        blank: Net,
        fit: Callable[[Net], tuple[Net, list[Epoch]]],
    ) -> Net:
        """The network that an earlier run left, or else `fit(blank)`.

        A `fold` of None stands for a network that all folds share.
        """
        weights = self.folder / f"stage{stage}_{fold}.safetensors"
        epochs = weights.with_suffix(".json")
        # Files that are missing, or that a crash of the computer left damaged, are made again.
        with suppress(FileNotFoundError, ValueError, TiraError):
            self.curves[stage, fold] = [Epoch(*row) for row in json.loads(epochs.read_text())]
            return read_weights(copy.deepcopy(blank), weights)
        network, self.curves[stage, fold] = fit(blank)
        write_text(epochs, json.dumps(self.curves[stage, fold]))
        write_weights(network, weights)
        return network

"""Which precision `auto` takes on this machine: the fastest that proves faithful on real tiles."""

import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from tira_engine.core.arrays import Floats, Pixels
from tira_engine.encoders.precisions import EXACT
from tira_engine.storage.files import choices_dir, write_text
from tira_engine.storage.fingerprint import fingerprint

_MIN_COSINE = 0.999
# The error, as a share of the difference between tiles. Cosines alone would hide it behind what all
# tiles have in common. Near this, up to 2% of the starter's tissue classes change.
_MAX_ERROR = 0.04
_CLEARLY_FASTER = 1.15


@dataclass(frozen=True, eq=False)
class Trial:
    features: Floats
    seconds: float


def varied(tiles: Pixels, most: int) -> Pixels:
    """Up to `most` tiles, spread from the darkest to the lightest.

    An error is judged against the difference between tiles, so they must not be alike.
    """
    places = np.linspace(0, len(tiles) - 1, min(most, len(tiles))).round().astype(int)
    return np.asarray(tiles[np.argsort(tiles.mean(axis=(1, 2, 3)))[places]])


def is_faithful(got: Floats, wanted: Floats) -> bool:
    cosines = torch.cosine_similarity(torch.from_numpy(got), torch.from_numpy(wanted))
    spread = np.sqrt(wanted.var(axis=0, ddof=1).mean())
    error = np.sqrt(np.square(got - wanted).mean())
    return bool(cosines.min() >= _MIN_COSINE and error <= _MAX_ERROR * spread)


def fastest_faithful(precisions: Sequence[str], run_trial: Callable[[str], Trial]) -> str:
    """The fastest precision whose features stay close to fp32's.

    A later one must be clearly faster than the best so far, so that timing noise does not choose.
    """
    exact = run_trial(EXACT)
    best, best_s = EXACT, exact.seconds
    for precision in precisions:
        try:
            trial = run_trial(precision)
        except (RuntimeError, AttributeError, TypeError):
            # This build of torch lacks the kernel, or the network reaches inside a swapped layer.
            continue
        if _CLEARLY_FASTER * trial.seconds > best_s:
            continue
        if not is_faithful(trial.features, exact.features):
            continue
        # The best so far may have been timed at a busy moment, so it is timed again. fp32 is too
        # slow for that, and too far behind to need it.
        if best != EXACT:
            best_s = min(best_s, run_trial(best).seconds)
        if _CLEARLY_FASTER * trial.seconds <= best_s:
            best, best_s = precision, trial.seconds
    return best


class Choice:
    """The precision that is remembered for one encoder on this machine."""

    def __init__(self, encoder: str, device: torch.device, precisions: Sequence[str]) -> None:
        card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        machine = (encoder, platform.node(), card, torch.__version__, precisions)
        self._path: Path = choices_dir() / fingerprint(machine)[:24]
        self._valid = (EXACT, *precisions)

    def read(self) -> str | None:
        text = self._path.read_text("ascii", "replace") if self._path.is_file() else ""
        return text if text in self._valid else None

    def write(self, precision: str) -> None:
        with suppress(OSError):
            write_text(self._path, precision)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the choice, so that workers that start together all take the first one's."""
        with ExitStack() as stack:
            with suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._path.with_suffix(".lock")))
            yield

"""Running an encoder on the best device at hand, at the fastest precision that proves faithful."""

import functools
import threading
import time
from collections.abc import Generator, Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from tira_engine.core.arrays import Floats, Pixels
from tira_engine.core.devices import best_device, working_on
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.threads import map_ahead
from tira_engine.encoders.network import TileNetwork, load_network
from tira_engine.encoders.precisions import EXACT, at_precision, candidates
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.encoders.tuning import Choice, Trial, fastest_faithful, varied

_MOST_TRIAL_TILES, _FEWEST_TRIAL_TILES, _TRIAL_BATCHES = 12, 2, 4
# A CPU's trial is cut to about this many weights times tiles, which is a second or two of fp32.
_TRIAL_BUDGET = 5e8
_SMALL_NETWORK_WEIGHTS = 3e7
_CPU_THREADS = torch.get_num_threads()
_LOADING = threading.Lock()


def _keep_freed_memory() -> None:
    """Stop Linux from taking a batch's memory back after each layer, which costs a fifth more time.

    glibc keeps freed blocks up to the size of the largest that it has seen freed, or 32 MiB.
    """
    np.empty(31 * 2**20, np.uint8)


class Encoder:
    """Turns tiles into features. `precision` is known once the first tiles have been seen."""

    def __init__(self, network: TileNetwork, name: str, *, exact: bool) -> None:
        self._device = best_device()
        self._name = name
        with working_on(self._device):
            self._exact = network.to(self._device)
        self._network = self._exact
        self._choosing = threading.Lock()
        self._is_chosen = exact
        self.precision = EXACT
        self._on_cpu = self._device.type == "cpu"
        self._weights = sum(weight.numel() for weight in network.parameters())
        # On a CPU, small batches fit its cache, and with one thread a batch no thread waits. With
        # CUDA, one batch is stacked and copied while the other runs. MPS takes one thread only.
        cpu_batch = 3 if self._weights < _SMALL_NETWORK_WEIGHTS else 2
        plans = {"cpu": (cpu_batch, _CPU_THREADS), "cuda": (64, 2)}
        self._batch_tiles, self._streams = plans.get(self._device.type, (32, 1))
        _keep_freed_memory()

    def encode(self, tiles: Iterable[Pixels]) -> Generator[Floats, None, None]:
        """One feature vector a tile, in order. Tiles are drawn only a little ahead of need."""
        remaining = iter(tiles)
        first = list(islice(remaining, _MOST_TRIAL_TILES))
        if not first:
            return
        remaining = chain(first, remaining)
        batches = iter(lambda: list(islice(remaining, self._batch_tiles)), [])
        try:
            self._choose_precision(np.stack(first))
            for features in map_ahead(self._encode_batch, batches, self._streams):
                yield from features
        finally:
            torch.set_num_threads(_CPU_THREADS)

    def _encode_batch(self, tiles: Sequence[Pixels]) -> Floats:
        batch = np.stack(tiles)
        features = self._run(self._network, batch)
        if not np.isfinite(features).all():
            features = self._run(self._exact, batch)
        if not np.isfinite(features).all():
            text = "The encoder gave features that are not numbers."
            raise TiraError(Note("not_finite", text))
        return features

    def _run(self, network: TileNetwork, batch: Pixels) -> Floats:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        try:
            with working_on(self._device), torch.inference_mode():
                return np.asarray(network(torch.from_numpy(batch).to(self._device)).cpu())
        except RuntimeError as error:
            if "out of memory" not in str(error).lower() or len(batch) == 1:
                raise
        self._batch_tiles = min(self._batch_tiles, len(batch) // 2)
        return np.concatenate([self._run(network, half) for half in np.array_split(batch, 2)])

    def _choose_precision(self, tiles: Pixels) -> None:
        with self._choosing:
            if self._is_chosen:
                return

            @functools.cache
            def build(precision: str) -> TileNetwork:
                torch.set_num_threads(_CPU_THREADS)
                with working_on(self._device):
                    return at_precision(self._exact, precision, self._device)

            precisions = candidates(self._device)
            choice = Choice(self._name, self._device, precisions)
            with choice.held():
                precision = choice.read()
                if precision is None and len(tiles) >= _FEWEST_TRIAL_TILES:
                    precision = fastest_faithful(precisions, lambda p: self._trial(build(p), tiles))
                    choice.write(precision)
            if precision is not None:
                self._network, self.precision, self._is_chosen = build(precision), precision, True

    def _trial(self, network: TileNetwork, tiles: Pixels) -> Trial:
        if not self._on_cpu:
            batch = np.resize(tiles, (max(len(tiles), self._batch_tiles), *tiles.shape[1:]))
            with working_on(self._device):
                self._run(network, batch)
                started = time.perf_counter()
                return Trial(self._run(network, batch)[: len(tiles)], time.perf_counter() - started)
        tiles = varied(tiles, max(_FEWEST_TRIAL_TILES, int(_TRIAL_BUDGET / self._weights)))

        def timed(batch: Pixels) -> Trial:
            # The thread's own time, which other programs cannot stretch.
            started = time.thread_time()
            return Trial(self._run(network, batch), (time.thread_time() - started) / len(batch))

        batches = np.array_split(tiles, min(len(tiles), _TRIAL_BATCHES))
        parts = list(map_ahead(timed, batches, self._streams))
        # The first batch also pays for preparing the kernels.
        return Trial(np.concatenate([p.features for p in parts]), min(p.seconds for p in parts))


def load_encoder(spec: EncoderSpec, weight_file: Path, *, exact: bool) -> Encoder:
    """Load an encoder, or reuse the last one. Threads that ask at the same time share one copy."""
    with _LOADING:
        return _loaded(spec, weight_file, exact, best_device())


@functools.lru_cache(maxsize=1)
def _loaded(spec: EncoderSpec, weight_file: Path, exact: bool, _: torch.device) -> Encoder:
    return Encoder(
        load_network(spec, weight_file), f"{spec.name} {spec.recipe.revision}", exact=exact
    )

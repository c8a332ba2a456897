"""Running an encoder on the best device at hand, at the fastest precision that proves faithful."""

import copy
import functools
import hashlib
import platform
import threading
import time
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch

from tira_engine.arrays import Floats, Pixels
from tira_engine.devices import best_device
from tira_engine.encoders.network import TileNetwork, load_network
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.errors import TiraError
from tira_engine.files import cache_dir, write_text
from tira_engine.threads import map_ahead

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MIN_COSINE = 0.999
_MIN_SPEEDUP = 1.15
_TRIAL_TILES = 4
_CPU_THREADS = torch.get_num_threads()


class Encoder:
    """Turns tiles into features. `precision` is known once the first tiles have been seen."""

    def __init__(self, network: TileNetwork, name: str, *, exact: bool) -> None:
        self._device = best_device()
        self._name = name
        self._exact = network.to(self._device)
        self._network = self._exact
        self._choosing = threading.Lock()
        self.precision = "fp32" if exact else ""
        on_cpu = self._device.type == "cpu"
        # Small batches stay in the processor's cache, and one thread each needs no waiting.
        self._batch_tiles, self._streams = (4, _CPU_THREADS) if on_cpu else (64, 1)

    def encode(self, tiles: Iterable[Pixels]) -> Generator[Floats, None, None]:
        """One feature vector a tile, in order. Tiles are drawn only a little ahead of need."""
        remaining = iter(tiles)
        first = list(islice(remaining, _TRIAL_TILES))
        if not first:
            return
        self._choose_precision(np.stack(first))
        remaining = chain(first, remaining)
        batches = iter(lambda: list(islice(remaining, self._batch_tiles)), [])
        try:
            for features in map_ahead(self._encode_batch, batches, self._streams):
                yield from features
        finally:
            torch.set_num_threads(_CPU_THREADS)

    def _encode_batch(self, tiles: Sequence[Pixels]) -> Floats:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        batch = np.stack(tiles)
        features = self._run(self._network, batch)
        if not np.isfinite(features).all():
            features = self._run(self._exact, batch)
        if not np.isfinite(features).all():
            raise TiraError(f"{self._name} gave features that are not numbers.")
        return features

    def _run(self, network: TileNetwork, batch: Pixels) -> Floats:
        try:
            with torch.inference_mode():
                return np.asarray(network(torch.from_numpy(batch).to(self._device)).cpu())
        except RuntimeError as error:
            if "out of memory" not in str(error).lower() or len(batch) == 1:
                raise
        self._batch_tiles = min(self._batch_tiles, len(batch) // 2)
        return np.concatenate([self._run(network, half) for half in np.array_split(batch, 2)])

    def _choose_precision(self, trial: Pixels) -> None:
        with self._choosing:
            if self.precision:
                return
            half = "bf16" if self._device.type == "cpu" else "fp16"
            fast = copy.deepcopy(self._exact)
            fast.trunk.to(_DTYPES[half])
            record = self._choice_file()
            choice = record.read_text("ascii", "replace") if record.is_file() else ""
            if choice not in (half, "fp32"):
                choice = half if self._is_better(fast, trial) else "fp32"
                with suppress(OSError):
                    write_text(record, choice)
            self._network = fast if choice == half else self._exact
            self.precision = choice

    def _is_better(self, fast: TileNetwork, trial: Pixels) -> bool:
        """Half precision is slower on processors that lack it, and may overflow: so try it."""
        if self._device.type != "cpu":
            trial = np.tile(trial, (4, 1, 1, 1))
        (wanted, exact_s), (got, fast_s) = (self._timed(net, trial) for net in (self._exact, fast))
        cosine = torch.cosine_similarity(torch.from_numpy(wanted), torch.from_numpy(got))
        return bool(cosine.min() >= _MIN_COSINE) and exact_s >= _MIN_SPEEDUP * fast_s

    def _timed(self, network: TileNetwork, trial: Pixels) -> tuple[Floats, float]:
        self._run(network, trial[:1])
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            features = self._run(network, trial)
            seconds.append(time.perf_counter() - start)
        return features, min(seconds)

    def _choice_file(self) -> Path:
        card = torch.cuda.get_device_name() if self._device.type == "cuda" else self._device.type
        machine = (self._name, platform.node(), platform.machine(), card, torch.__version__)
        return cache_dir() / "precision" / hashlib.sha256(repr(machine).encode()).hexdigest()[:24]


@functools.lru_cache(maxsize=1)
def load_encoder(spec: EncoderSpec, weight_file: Path, *, exact: bool) -> Encoder:
    return Encoder(load_network(spec, weight_file), spec.name, exact=exact)

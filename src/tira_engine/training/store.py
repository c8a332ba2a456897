"""Patients' bags, passed through the frozen adapter once and then streamed from disk."""

import zlib
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tira_engine.arrays import Floats, Ints
from tira_engine.bags.bag import Bag
from tira_engine.models.adapter import Adapter
from tira_engine.models.folder import TissueModel
from tira_engine.prediction.ensemble import pooled_tiles
from tira_engine.training.settings import TrainSettings

_MEMORY_BUDGET_BYTES = 2**30


def seeded_draw(count: int, size: int, seed: int, patient_id: str) -> Ints:
    """At most `size` of `count` rows, in their order: the same draw whatever else is trained."""
    rng = np.random.default_rng([seed, zlib.crc32(patient_id.encode())])
    return np.sort(rng.permutation(count)[:size])


def pooled_views(
    bags: Sequence[Bag], tissue: TissueModel | None, pooled_tissue: Sequence[str]
) -> Floats:
    """(V, N, width): a patient's pooled tiles, as they are (first) and in each shared view."""
    shared = min(0 if bag.views is None else len(bag.views) for bag in bags)
    parts = []
    for bag in bags:
        views = bag.features[None]
        if bag.views is not None and shared:
            views = np.concatenate([views, bag.views[:shared]])
        if tissue is not None and pooled_tissue:
            probabilities = tissue.classifier.probabilities(bag.features)
            views = views[:, pooled_tiles(probabilities, pooled_tissue)]
        parts.append(views)
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


class BagStore:
    """Holds bags in memory up to a budget, and the rest as files in `folder`."""

    def __init__(self, folder: Path, adapter: Adapter, settings: TrainSettings) -> None:
        self._folder, self._adapter, self._settings = folder, adapter, settings
        self._bags: dict[str, Tensor | Path] = {}
        self._held_bytes = 0

    def add(self, patient_id: str, views: Floats) -> None:
        settings = self._settings
        rows = seeded_draw(views.shape[1], settings.max_tiles, settings.seed, patient_id)
        tiles = self._adapter(torch.from_numpy(views[:, rows])).half()
        if self._held_bytes + tiles.nbytes <= _MEMORY_BUDGET_BYTES:
            self._held_bytes += tiles.nbytes
            self._bags[patient_id] = tiles
        else:
            path = self._bags[patient_id] = self._folder / f"{len(self._bags)}.npy"
            # NumPy's own writer would not say that the disk is full.
            np.save(buffer := BytesIO(), tiles.numpy())
            path.write_bytes(buffer.getvalue())

    def _load(self, patient_id: str) -> Tensor:
        bag = self._bags[patient_id]
        return torch.from_numpy(np.load(bag, mmap_mode="c")) if isinstance(bag, Path) else bag

    def for_training(self, patient_id: str) -> Tensor:
        """(N, D) float16: one random view, and a fresh draw of its tiles if bags are of one size.

        A slide has one scale throughout. Were views mixed within a bag, the network could score
        one scale higher than the other at no cost, and its threshold would not hold for slides.
        """
        views = self._load(patient_id)
        tiles = views[int(torch.randint(len(views), ()))]
        if self._settings.bag_size is not None:
            tiles = tiles[torch.randperm(len(tiles))[: self._settings.bag_size].sort().values]
        return tiles

    def for_scoring(self, patient_id: str) -> Tensor:
        """(N, D) float16: the tiles as they are, and always the same draw."""
        tiles, settings = self._load(patient_id)[0], self._settings
        if settings.bag_size is not None:
            tiles = tiles[seeded_draw(len(tiles), settings.bag_size, settings.seed, patient_id)]
        return tiles

"""Patients' bags, passed through the frozen adapter once and then streamed from disk."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tira_engine.bags.bag import Bag
from tira_engine.core.arrays import Floats, Ints
from tira_engine.models.adapter import Adapter
from tira_engine.models.folder import TissueModel
from tira_engine.prediction.ensemble import pooled_tiles
from tira_engine.training.settings import TrainSettings

_MEMORY_BUDGET_BYTES = 2**30


@dataclass(frozen=True, eq=False)
class PooledTiles:
    """The N tiles of a patient that the model is to pool.

    `views` is (V, N, width): the tiles' own features first, then those of each augmented view.
    `fields` is (N,): tiles that were embedded together, or cut from one image, share a number.
    """

    views: Floats
    fields: Ints


def seeded_draw(fields: Ints, size: int, seed: int, patient_id: str) -> Ints:
    """The sorted rows of at most `size` tiles. They depend only on the seed and the patient."""
    rng = np.random.default_rng([seed, zlib.crc32(patient_id.encode())])
    return _by_field(fields, size, rng.permutation)


def _by_field(fields: Ints, size: int, shuffled: Callable[[int], Ints]) -> Ints:
    """Draw whole fields until there are `size` tiles.

    Were tiles drawn singly, a patient with more fields would get a more varied bag, and bags of
    one size would still give away how many tiles each patient has.
    """
    distinct, owners = np.unique(fields, return_inverse=True)
    turns = np.argsort(shuffled(len(distinct)))
    return np.sort(np.argsort(turns[owners], kind="stable")[:size])


def fields_across(bags: Sequence[Bag]) -> Ints:
    """The field of every tile of several bags, numbered so that no two bags share one."""
    return np.concatenate([bag.field_numbers() * len(bags) + n for n, bag in enumerate(bags)])


def pooled_views(
    bags: Sequence[Bag], tissue: TissueModel | None, pooled_tissue: Sequence[str]
) -> PooledTiles:
    """The tiles of the pooled classes, with as many views as all of the bags have."""
    shared = min(0 if bag.views is None else len(bag.views) for bag in bags)
    parts, chosen = [], []
    for bag in bags:
        views, is_pooled = bag.features[None], np.ones(bag.tiling.count, bool)
        if bag.views is not None and shared:
            views = np.concatenate([views, bag.views[:shared]])
        if tissue is not None and pooled_tissue:
            probabilities = tissue.classifier.probabilities(bag.features)
            is_pooled = pooled_tiles(probabilities, pooled_tissue, tissue.card.tissues)
            views = views[:, is_pooled]
        parts.append(views)
        chosen.append(is_pooled)
    views = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    return PooledTiles(views, fields_across(bags)[np.concatenate(chosen)])


class BagStore:
    """Holds bags in memory up to a budget, and the rest as files in `folder`."""

    def __init__(self, folder: Path, adapter: Adapter, settings: TrainSettings) -> None:
        self._folder, self._adapter, self._settings = folder, adapter, settings
        self._bags: dict[str, Tensor | Path] = {}
        self._fields: dict[str, Ints] = {}
        self._held_bytes = 0
        self._thinned: Mapping[str, int] = {}

    def add(self, patient_id: str, pooled: PooledTiles) -> None:
        settings = self._settings
        rows = seeded_draw(pooled.fields, settings.max_tiles, settings.seed, patient_id)
        self._fields[patient_id] = pooled.fields[rows]
        tiles = self._adapter(torch.from_numpy(pooled.views[:, rows])).half()
        if self._held_bytes + tiles.nbytes <= _MEMORY_BUDGET_BYTES:
            self._held_bytes += tiles.nbytes
            self._bags[patient_id] = tiles
        else:
            path = self._bags[patient_id] = self._folder / f"{len(self._bags)}.npy"
            # NumPy's own writer would not say that the disk is full.
            np.save(buffer := BytesIO(), tiles.numpy())
            path.write_bytes(buffer.getvalue())

    def thin(self, sizes: Mapping[str, int]) -> None:
        """From now on, draw only so many of each of these patients' tiles for a training step."""
        self._thinned = sizes

    def _load(self, patient_id: str) -> Tensor:
        bag = self._bags[patient_id]
        return torch.from_numpy(np.load(bag, mmap_mode="c")) if isinstance(bag, Path) else bag

    def for_training(self, patient_id: str) -> Tensor:
        """(N, D) float16: one random view, and a fresh draw of its tiles if bags are cut to size.

        A slide has one scale throughout. Were views mixed within a bag, the network could score
        one scale higher than the other at no cost, and its threshold would not hold for slides.
        """
        views = self._load(patient_id)
        tiles = views[int(torch.randint(len(views), ()))]
        if (size := self._thinned.get(patient_id, self._settings.bag_size)) is not None:
            fields = self._fields[patient_id]
            tiles = tiles[_by_field(fields, size, lambda count: torch.randperm(count).numpy())]
        return tiles

    def for_scoring(self, patient_id: str) -> Tensor:
        """(N, D) float16: the tiles as they are, and always the same draw."""
        tiles, settings = self._load(patient_id)[0], self._settings
        if settings.bag_size is not None:
            fields = self._fields[patient_id]
            tiles = tiles[seeded_draw(fields, settings.bag_size, settings.seed, patient_id)]
        return tiles

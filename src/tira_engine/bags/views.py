"""Embedding tiles that can be read by number, as they are or as random views."""

import zlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tira_engine.arrays import Floats, Pixels
from tira_engine.encoders.augment import Augmentation, random_view
from tira_engine.progress import OnProgress, track
from tira_engine.threads import map_ahead

if TYPE_CHECKING:
    from tira_engine.encoders.runtime import Encoder

ReadTile = Callable[[int], Pixels]


def embed_all(
    encoder: "Encoder", read: ReadTile, count: int, stage: str, on_progress: OnProgress
) -> Floats:
    """(count, width) features."""
    return np.stack(list(encoder.encode(map_ahead(read, track(range(count), stage, on_progress)))))


def embed_views(
    encoder: "Encoder",
    read: ReadTile,
    count: int,
    name: str,
    augmentation: Augmentation,
    on_progress: OnProgress,
) -> Floats | None:
    """(views, count, width) features. Each view has its own seed, so threads cannot change it."""
    if not augmentation.views:
        return None

    def view(number: int) -> Pixels:
        rng = np.random.default_rng([augmentation.seed, zlib.crc32(name.encode()), number])
        zoom = augmentation.zoom if number // count % 2 else 1.0
        return random_view(read(number % count), rng, zoom)

    total = augmentation.views * count
    features = embed_all(encoder, view, total, "Embedding augmented views", on_progress)
    return features.reshape(augmentation.views, count, -1)

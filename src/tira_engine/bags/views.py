"""Embedding fields that can be read by number, as they are or as random views."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tira_engine.core.arrays import Floats, Ints, Pixels
from tira_engine.core.progress import OnProgress, track
from tira_engine.core.threads import map_ahead
from tira_engine.encoders.augment import Augmentation, random_view, turned

if TYPE_CHECKING:
    from tira_engine.encoders.runtime import Encoder


@dataclass(frozen=True, eq=False)
class Fields:
    """`count` fields of `across` tiles a side, whose pixels `read` gives by number.

    With all their tiles numbered one after another, `rows` (N,) picks those of the bag.
    """

    read: Callable[[int], Pixels]
    count: int
    rows: Ints
    across: int


def embed_all(encoder: "Encoder", fields: Fields, stage: str, on_progress: OnProgress) -> Floats:
    """Embed every field, and return the (N, width) features of the bag's tiles."""
    pixels = map_ahead(fields.read, track(range(fields.count), stage, on_progress))
    features = np.stack(list(encoder.encode(pixels)))
    return features.reshape(fields.count * fields.across**2, -1)[fields.rows]


def embed_views(
    encoder: "Encoder",
    fields: Fields,
    name: str,
    augmentation: Augmentation,
    on_progress: OnProgress,
) -> Floats | None:
    """(views, N, width) features. Each view has its own seed, so threads cannot change it."""
    if not augmentation.views:
        return None
    seed, total = [augmentation.seed, zlib.crc32(name.encode())], augmentation.views * fields.count
    turns = np.random.default_rng(seed).integers(8, size=total).tolist()

    def view(number: int) -> Pixels:
        zoom = augmentation.zoom if number // fields.count % 2 else 1.0
        rgb = turned(fields.read(number % fields.count), turns[number])
        return random_view(rgb, np.random.default_rng([*seed, number]), zoom)

    # Turning a field moves its tiles, and each must be found again.
    places = np.arange(fields.across**2).reshape(fields.across, fields.across)
    moved = [n * places.size + turned(places, t).argsort(axis=None) for n, t in enumerate(turns)]
    rows = np.reshape(moved, (augmentation.views, -1))[:, fields.rows]
    views = Fields(view, total, rows, fields.across)
    return embed_all(encoder, views, "Embedding augmented views", on_progress)

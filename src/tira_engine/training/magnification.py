"""Teaching a linear probe how large tissue looks, so that a wrong resolution can be noticed.

Its examples are mosaics of the tissue tiles, shrunk or magnified by a known factor.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from tira_engine.arrays import Floats, Pixels
from tira_engine.bags.from_tiles import AnyPath, read_tile_image
from tira_engine.bags.options import EmbedOptions, open_encoder
from tira_engine.bags.views import embed_all
from tira_engine.encoders.augment import random_view
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.models.tissue_classifier import TissueClassifier
from tira_engine.progress import OnProgress

_MOST_MOSAICS = 1600
_MOST_ACROSS = 4
_RIDGE = 0.1


def embed_mosaics(
    groups: Sequence[Sequence[AnyPath]],
    spec: EncoderSpec,
    options: EmbedOptions,
    on_progress: OnProgress,
) -> tuple[Floats, Floats]:
    """Features of mosaics, each from one group of tiles, and log2 of how much each was shrunk."""
    count = min(_MOST_MOSAICS, sum(len(group) for group in groups))
    reach = math.log2(_MOST_ACROSS)
    log_shrinks = np.linspace(-reach, reach, count)

    def draw(number: int) -> Pixels:
        rng = np.random.default_rng([options.seed, number])
        group = groups[int(rng.integers(len(groups)))]
        return _mosaic(group, 2 ** log_shrinks[number], spec, options.mpp, rng)

    encoder = open_encoder(spec, options, on_progress)
    return embed_all(encoder, draw, count, "Embedding rescaled tiles", on_progress), log_shrinks


def _mosaic(
    files: Sequence[AnyPath],
    shrink: float,
    spec: EncoderSpec,
    mpp: float | None,
    rng: np.random.Generator,
) -> Pixels:
    side_px = spec.input_px
    # Seams and softness vary apart from the factor, so that the probe cannot lean on them.
    across = int(rng.integers(min(math.ceil(shrink), _MOST_ACROSS), _MOST_ACROSS + 1))
    soft_px = round(side_px / max(1, rng.uniform(-0.5, 2.4)))
    cell_px = math.ceil(side_px / across)
    field_px = min(side_px, cell_px * shrink)
    mosaic = Image.new("RGB", (side_px, side_px))
    for row, col in np.ndindex(across, across):
        tile = Image.fromarray(read_tile_image(files[int(rng.integers(len(files)))], spec, mpp))
        left, top = rng.uniform(0, side_px - field_px, 2)
        cell = tile.resize((cell_px, cell_px), box=(left, top, left + field_px, top + field_px))
        mosaic.paste(cell, (col * cell_px, row * cell_px))
    return random_view(np.asarray(mosaic.resize((soft_px, soft_px)).resize(mosaic.size)), rng)


def fit_probe(classifier: TissueClassifier, features: Floats, log_shrinks: Floats) -> None:
    """Ridge regression from standardized features to the logarithm of the factor."""
    z = classifier.standardized(torch.from_numpy(features)).double()
    wanted, centered = torch.from_numpy(log_shrinks), z - z.mean(0)
    covariance = centered.T @ centered / len(z) + _RIDGE * torch.eye(z.shape[1])
    weights = torch.linalg.solve(covariance, centered.T @ (wanted - wanted.mean()) / len(z))
    classifier.probe = torch.cat([weights, (wanted.mean() - z.mean(0) @ weights)[None]]).float()

"""Teaching a linear probe how large tissue looks, so that a wrong resolution can be noticed.

Its examples are mosaics of the tissue tiles, shrunk or magnified by a known factor.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image

from tira_engine.bags.options import EmbedOptions, open_encoder
from tira_engine.bags.tile_image import AnyPath, TileImage
from tira_engine.bags.views import Fields, embed_all
from tira_engine.core.arrays import Floats, Pixels
from tira_engine.core.progress import OnProgress
from tira_engine.encoders.augment import random_view, turned
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.models.tissue_classifier import TissueClassifier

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
    sizes = np.array([len(group) for group in groups])
    count = min(_MOST_MOSAICS, int(sizes.sum()))
    reach = math.log2(_MOST_ACROSS)
    log_shrinks = np.linspace(-reach, reach, count)

    def draw(number: int) -> Pixels:
        rng = np.random.default_rng([options.seed, number])
        group = groups[int(rng.choice(len(groups), p=sizes / sizes.sum()))]
        return _mosaic(group, 2 ** log_shrinks[number], spec, options.mpp, rng)

    encoder, tiles = open_encoder(spec, options, on_progress), spec.tiles_across**2
    mosaics = Fields(draw, count, np.arange(count * tiles), spec.tiles_across)
    features = embed_all(encoder, mosaics, "Embedding rescaled tiles", on_progress)
    return features, log_shrinks.repeat(tiles)


def _mosaic(
    files: Sequence[AnyPath],
    shrink: float,
    spec: EncoderSpec,
    mpp: float | None,
    rng: np.random.Generator,
) -> Pixels:
    side_px = spec.input_px
    # Seams and blur are drawn independently of the factor, so the probe cannot rely on them.
    across = int(rng.integers(min(math.ceil(shrink), _MOST_ACROSS), _MOST_ACROSS + 1))
    soft_px = round(side_px / max(1, rng.uniform(-0.5, spec.max_upsampling)))
    cell_px = math.ceil(side_px / across)
    field_px = min(side_px, cell_px * shrink)
    mosaic = Image.new("RGB", (side_px, side_px))
    for row, col in np.ndindex(across, across):
        image = TileImage.of(files[int(rng.integers(len(files)))], spec, mpp)
        tile = Image.fromarray(image.field(image.pixels(), np.zeros(2, int)))
        left, top = rng.uniform(0, side_px - field_px, 2)
        cell = tile.resize((cell_px, cell_px), box=(left, top, left + field_px, top + field_px))
        mosaic.paste(cell, (col * cell_px, row * cell_px))
    softened = np.asarray(mosaic.resize((soft_px, soft_px)).resize(mosaic.size))
    return random_view(turned(softened, int(rng.integers(8))), rng)


def fit_probe(
    classifier: TissueClassifier, features: Floats, log_shrinks: Floats, unscaled: torch.Tensor
) -> None:
    """Ridge regression from standardized features to the logarithm of the factor.

    Mosaics are blurrier than real tiles, so the intercept is set from `unscaled` real tiles.
    """
    z = classifier.standardized(torch.from_numpy(features)).double()
    wanted, centered = torch.from_numpy(log_shrinks), z - z.mean(0)
    covariance = centered.T @ centered / len(z) + _RIDGE * torch.eye(z.shape[1])
    weights = torch.linalg.solve(covariance, centered.T @ (wanted - wanted.mean()) / len(z))
    zero = (classifier.standardized(unscaled) @ weights.float()).median()
    classifier.probe = torch.cat([weights.float(), -zero[None]])

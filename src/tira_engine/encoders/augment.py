"""Random views of a tile, so that a model learns morphology rather than one laboratory's color."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

# Optical density of hematoxylin and eosin in red, green and blue (Ruifrok and Johnston, 2001).
HEMATOXYLIN = np.array([0.650, 0.704, 0.286])
EOSIN = np.array([0.072, 0.990, 0.105])
_STAINS = np.stack([HEMATOXYLIN, EOSIN, np.cross(HEMATOXYLIN, EOSIN)])
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)


@dataclass(frozen=True)
class Augmentation:
    """How many random views to embed beside each tile. Every other one is magnified by `zoom`."""

    views: int = 0
    zoom: float = 1.0
    seed: int = 42


def restain(
    rgb: NDArray[np.uint8], amounts: NDArray[np.float64], hue_shift: NDArray[np.float64] | float = 0
) -> NDArray[np.uint8]:
    """Scale hematoxylin, eosin and the rest by `amounts` (3,); move their hues by (3, 3)."""
    mixing = np.linalg.inv(_STAINS) @ (amounts[:, None] * (_STAINS + hue_shift))
    density = _DENSITY[rgb] @ mixing.astype(np.float32)
    return np.asarray(np.clip(256 * np.exp(-density) - 0.5, 0, 255), np.uint8)


def random_view(
    rgb: NDArray[np.uint8], rng: np.random.Generator, zoom: float = 1.0
) -> NDArray[np.uint8]:
    """A flipped, turned, restained and refocused copy of a square tile."""
    image = Image.fromarray(np.rot90(rgb, int(rng.integers(4)))[:: rng.choice([-1, 1])].copy())
    image = _refocus(_zoom(image, zoom, rng), rng)
    amounts = np.exp(rng.normal(0, 0.15) + rng.normal(0, [0.2, 0.3, 0.3]))
    stained = restain(np.asarray(image), amounts, rng.normal(0, 0.06, (3, 3)))
    lamp = rng.uniform(0.93, 1.05) + rng.normal(0, 0.015, 3)
    return np.clip(stained * lamp.astype(np.float32), 0, 255).astype(np.uint8)


def _zoom(image: Image.Image, zoom: float, rng: np.random.Generator) -> Image.Image:
    side_px = image.width / zoom
    left, top = rng.uniform(0, image.width - side_px, 2)
    box = (left, top, left + side_px, top + side_px)
    return image.resize(image.size, Image.Resampling.BICUBIC, box)


def _refocus(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    amount = rng.uniform(-1, 1)
    if amount < 0:
        return image.filter(ImageFilter.GaussianBlur(0.8 * amount**2))
    return image.filter(ImageFilter.UnsharpMask(1.5, int(100 * amount**2), 0))

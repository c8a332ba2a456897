"""Random views of a tile, so that a model learns morphology rather than one laboratory's color."""

from dataclasses import dataclass
from io import BytesIO
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

# Optical density of hematoxylin and eosin in red, green and blue (Ruifrok and Johnston, 2001).
HEMATOXYLIN = np.array([0.650, 0.704, 0.286])
EOSIN = np.array([0.072, 0.990, 0.105])
_STAINS = np.stack([HEMATOXYLIN, EOSIN, np.cross(HEMATOXYLIN, EOSIN)])
_DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
_MOST_RESCALING, _MOST_BLUR_PX = 1.2, 0.8
Item = TypeVar("Item", bound=np.generic)


@dataclass(frozen=True)
class Augmentation:
    """Random views of each tile to embed beside it, as other laboratories might have scanned it.

    Attributes:
        views: How many for each tile.
        zoom: Every other view is magnified this many times.
        seed: Decides the random changes.
    """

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


def turned(square: NDArray[Item], turn: int) -> NDArray[Item]:
    """One of the eight ways to turn and flip a square array. Way 0 leaves it as it is."""
    return np.rot90(square, turn % 4)[:: -1 if turn >= 4 else 1].copy()


def random_view(
    rgb: NDArray[np.uint8], rng: np.random.Generator, zoom: float = 1.0
) -> NDArray[np.uint8]:
    """A copy of a square picture, as another laboratory might have scanned it.

    The scale, focus, stain, lamp, gamma and compression all vary.
    """
    image = _rescale(_zoom(Image.fromarray(rgb), zoom, rng), rng)
    image = _refocus(image, rng)
    amounts = np.exp(rng.normal(0, 0.15) + rng.normal(0, [0.2, 0.3, 0.3]))
    stained = restain(np.asarray(image), amounts, rng.normal(0, 0.06, (3, 3)))
    lamp = rng.uniform(0.93, 1.05) + rng.normal(0, 0.015, 3)
    lit = 255 * (stained * lamp / 255) ** np.exp(rng.normal(0, 0.12))
    return _recompress(np.clip(lit, 0, 255).astype(np.uint8), rng)


def _rescale(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A little larger or smaller about the middle, as cells are from one section to the next."""
    side_px, margin_px = image.width, image.width // 8
    reach_px = side_px / 2 * _MOST_RESCALING ** rng.uniform(-1, 1)
    padded = np.pad(np.asarray(image), [(margin_px,) * 2] * 2 + [(0, 0)], "reflect")
    low, high = (margin_px + side_px / 2 + sign * reach_px for sign in (-1, 1))
    return Image.fromarray(padded).resize(
        image.size, Image.Resampling.LANCZOS, (low, low, high, high)
    )


def _recompress(rgb: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    if rng.random() < 0.5:
        return rgb
    Image.fromarray(rgb).save(buffer := BytesIO(), "jpeg", quality=int(rng.integers(60, 96)))
    return np.asarray(Image.open(buffer))


def _zoom(image: Image.Image, zoom: float, rng: np.random.Generator) -> Image.Image:
    side_px = image.width / zoom
    left, top = rng.uniform(0, image.width - side_px, 2)
    box = (left, top, left + side_px, top + side_px)
    return image.resize(image.size, Image.Resampling.BICUBIC, box)


def _refocus(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    amount = rng.uniform(-1, 1)
    if amount < 0:
        return image.filter(ImageFilter.GaussianBlur(-_MOST_BLUR_PX * amount))
    return image.filter(ImageFilter.UnsharpMask(1.5, int(100 * amount**2), 0))

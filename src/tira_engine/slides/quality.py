"""Judging pixels before any model sees them: flawed tiles, and images that are not H&E."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from PIL import Image

from tira_engine.core.arrays import Floats, Pixels
from tira_engine.slides.density import SMALL_PX, Density, Staining
from tira_engine.slides.filters import dilated

JUDGED_PX = 224
# The side at which a tile's detail is measured.
_FINE_PX = 112
_LIT = 30
_MIN_INK_SHARE = 0.12
# Fine detail over coarse structure. Sharp tiles give 0.55 to 2.5; a 1 um Gaussian blur gives 0.36.
_MIN_SHARPNESS = 0.4
_MIN_STRUCTURE = 6.0
_MIN_COLORED_SHARE = 0.1
_MIN_PINK_SHARE = 0.15
# Hematoxylin and DAB can mix to a mauve, but never to a color along this axis of optical density.
# On it, the pinkest tenth of weakly stained H&E lies above 0.08, and that of IHC below 0.05.
_EOSIN_ONLY = np.array([-0.638, 0.711, -0.298])
_MIN_EOSIN = 0.055
_MAX_BROWN_SHARE = 0.3


class Flaw(IntEnum):
    """Why a tile was left out. The numbers are stored in files."""

    NONE = 0
    INK = 1
    BLUR = 2
    DAMAGE = 3
    FOLD = 4


FLAW_LABELS = {Flaw.INK: "Pen ink", Flaw.BLUR: "Blur", Flaw.DAMAGE: "Unreadable", Flaw.FOLD: "Fold"}


def flaw_of(rgb: Pixels, staining: Staining | None = None) -> Flaw:
    """Judge one tile. One that is read at half of `JUDGED_PX` is judged as it is.

    Folds, and ink of a color that tissue has too, show only against the slide's `staining`.
    """
    side_px = len(rgb) if len(rgb) == _FINE_PX else JUDGED_PX
    image = Image.fromarray(rgb).resize((side_px, side_px), Image.Resampling.BICUBIC)
    small = np.asarray(image.reduce(side_px // SMALL_PX))
    if _ink_share(small) >= _MIN_INK_SHARE:
        return Flaw.INK
    if staining is not None:
        density = Density.of(small, staining.glass)
        if staining.is_inked(density):
            return Flaw.INK
        if staining.is_folded(density):
            return Flaw.FOLD
    return Flaw.BLUR if _is_blurred(image) else Flaw.NONE


def _ink_share(small: Pixels) -> float:
    """The share of green, blue and black, which no tissue has."""
    red, green, blue = np.moveaxis(small, -1, 0).astype(np.int16, order="C")
    # Both stains absorb green at least as strongly as red, so tissue is never much greener.
    greenish = green - red > 22
    bluish = (blue - red > 85) & (red - green < 25)
    # Crowded nuclei are as dark as ink, but have light between them.
    black = dilated(np.maximum(np.maximum(red, green), blue), 9) < 72
    return float(np.mean(greenish | bluish | black))


def _is_blurred(image: Image.Image) -> bool:
    # Red shows nuclei best. Full-size detail is skipped, since compression noise lives there.
    red = image.getchannel("R").convert("F")
    fine = red if red.width == _FINE_PX else _halved(red)
    detail, structure = (_edge_strength(scale) for scale in (fine, _halved(_halved(fine))))
    return structure >= _MIN_STRUCTURE and detail < _MIN_SHARPNESS * structure


def _halved(image: Image.Image) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2), Image.Resampling.BILINEAR)


def _edge_strength(image: Image.Image) -> float:
    """The root mean square of the Laplacian."""
    grey = np.asarray(image)
    around = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    return float(np.sqrt(np.mean((around - 4 * grey[1:-1, 1:-1]) ** 2)))


def lighting_problem(sample: Pixels) -> str | None:
    """Why an image with these (N, 3) colors is not lit from behind, or None if it is."""
    if sample.max() <= _LIT:
        return "The image is black or nearly so. If it has 16-bit pixels, export it as 8-bit RGB."
    lit = sample[sample.max(axis=-1) > _LIT]
    # Transmitted light always leaves some pixels bright in every channel.
    if len(lit) and np.percentile(lit.min(axis=-1), 90) < 50:
        return "The image is light on black, like fluorescence. A brightfield H&E scan is needed."
    return None


def stain_problem(tiles: Sequence[Pixels], glass: Floats | None = None) -> str | None:
    """Why the tiles do not look like H&E, or None if they do."""
    reduced = (np.asarray(Image.fromarray(tile).reduce(4)).reshape(-1, 3) for tile in tiles)
    # The yellowed mountant of an old section would make its faded stain look brown.
    balance = 1 if glass is None else glass.max() / glass
    pixels = np.rint(np.concatenate(list(reduced)) * balance).clip(max=255).astype(np.int16)
    white = max(200.0, float(np.percentile(pixels.max(axis=1), 99.5)))
    pixels = pixels[pixels.min(axis=1) < 0.9 * white]
    chroma = np.ptp(pixels, axis=1)
    colored = chroma >= 10
    if not colored.any() or colored.mean() < _MIN_COLORED_SHARE:
        return "The image is greyscale or nearly so, and H&E color is needed."
    (red, green, blue), chroma = pixels[colored].T, chroma[colored]
    pink = (red - green >= 0.2 * chroma) & (blue - green > -0.15 * chroma)
    brown = (red >= green) & (green - blue >= 0.25 * chroma)
    density = np.log(white / np.clip(pixels[colored], 1, white))
    eosin = np.percentile(density @ _EOSIN_ONLY / np.linalg.norm(density, axis=1), 90)
    if pink.mean() < _MIN_PINK_SHARE or brown.mean() > _MAX_BROWN_SHARE or eosin < _MIN_EOSIN:
        return "The colors are not those of H&E. This may be IHC or a special stain."
    return None

"""Patches that look like H&E: nuclei scattered over fibrous cytoplasm, around empty lumens."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from tira_engine.frontend import Floats, Pixels

GLASS_LEVEL = 244
# Optical densities of the two stains in red, green and blue.
_HEMATOXYLIN, _EOSIN = np.array([[0.68, 0.86, 0.42], [0.13, 0.72, 0.33]], np.float32)


@dataclass(frozen=True)
class Texture:
    """Lengths are in pixels of 0.5 um. Amounts of stain are optical densities."""

    gland_px: float
    lumen_level: float  # Where smooth noise passes this, there is a lumen.
    apical_gap: float  # No nuclei lie this near that level.
    spacing_px: float
    nucleus_long_px: float
    nucleus_short_px: float
    size_spread: float
    angle_spread: float
    nucleus_stain: float
    nucleus_pallor: float
    eosin: float
    haze: float
    fiber_contrast: float
    fiber_width_px: float
    fiber_length_px: float
    wave_px: float
    mottle: float
    grain: float
    softness_px: float


def smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], sigma: float | tuple[float, float]
) -> Floats:
    """Noise of unit variance, smoothed over `sigma` pixels."""
    spectrum = np.fft.rfft2(rng.standard_normal(shape, np.float32))
    smooth = np.fft.irfft2(ndimage.fourier_gaussian(spectrum, sigma, shape[1]), shape)
    return np.asarray(smooth / smooth.std(), np.float32)


def paint(texture: Texture, side_px: int, rng: np.random.Generator) -> Pixels:
    def noise(sigma: float | tuple[float, float]) -> Floats:
        return smooth_noise(rng, (side_px, side_px), sigma)

    glands = noise(texture.gland_px)
    solid = (6 * (texture.lumen_level - glands + 0.08 * noise(3))).clip(0.02, 1)
    waves = np.indices(glands.shape) + texture.wave_px * np.stack([noise(30), noise(30)])
    straight = noise((texture.fiber_width_px, texture.fiber_length_px))
    fibers = ndimage.map_coordinates(straight, waves, order=1, mode="grid-wrap")
    mottle = 1 + texture.mottle * (noise(2.5) + noise(7) + noise(20))
    cytoplasm = solid * (mottle + texture.fiber_contrast * fibers).clip(0, 1.7)
    nuclei = _nuclei(texture, glands, rng) * (1 + texture.mottle * noise(2))
    hematoxylin = texture.nucleus_stain * nuclei + texture.haze * cytoplasm
    stains = np.stack([hematoxylin, texture.eosin * cytoplasm], axis=-1)
    stains *= 1 + texture.grain * np.stack([noise(0.8), noise(0.8)], axis=-1)
    density = stains.clip(0) @ np.stack([_HEMATOXYLIN, _EOSIN])
    light = ndimage.gaussian_filter(np.exp(-density), texture.softness_px, axes=(0, 1))
    return np.asarray(GLASS_LEVEL * light, np.uint8)


def _nuclei(texture: Texture, glands: Floats, rng: np.random.Generator) -> Floats:
    """Ellipses shaken off a grid. Around lumens they point inward; elsewhere, along the fibers."""
    side_px = len(glands)
    count = round(side_px / texture.spacing_px)
    places = np.indices((count, count)).reshape(2, -1) + rng.normal(0, 0.3, (2, count**2))
    inward = np.arctan2(*np.gradient(glands)) * (texture.lumen_level < 2)
    image = Image.new("F", (side_px, side_px))
    draw, turn = ImageDraw.Draw(image), np.exp(1j * np.linspace(0, 2 * np.pi, 12))
    for y, x in (places.T / count % 1 * side_px).astype(int).tolist():
        if glands[y, x] < texture.lumen_level - texture.apical_gap:
            long, short = np.exp(rng.normal(0, texture.size_spread, 2))
            edge = long * texture.nucleus_long_px * turn.real
            edge = edge + 1j * short * texture.nucleus_short_px * turn.imag
            edge = edge * np.exp(1j * rng.normal(inward[y, x], texture.angle_spread)) + x + 1j * y
            depth = rng.uniform(0.55, 1.2)
            corners = edge.view(float).tolist()
            draw.polygon(corners, fill=depth * (1 - texture.nucleus_pallor), outline=depth)
    return np.asarray(image)

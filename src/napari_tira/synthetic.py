"""A drawn, H&E-like slide for the demo: glands of tumor, fibrous stroma and lymphoid areas."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw
from scipy import ndimage

from tira_engine.arrays import Floats, Pixels
from tira_engine.files import cache_dir, writing
from tira_engine.progress import OnProgress, quiet, track

SYNTHETIC_NOTICE = "This slide is synthetic: drawn by a program. Its scores mean nothing."
MPP = 0.5
GLASS, STROMA, TUMOR, LYMPHOID = range(4)
_NAME = "synthetic-slide.tiff"
_TEXTURE_PX = 1120
_LAYOUT_STEP_PX = 16
# Optical densities of the two stains in red, green and blue.
_HEMATOXYLIN, _EOSIN = np.array([[0.68, 0.86, 0.42], [0.13, 0.72, 0.33]], np.float32)
Rng = np.random.Generator


def _noise(rng: Rng, sigma: float | tuple[float, float], shape: tuple[int, ...] = ()) -> Floats:
    """Smooth noise of unit variance, whose opposite edges meet."""
    white = rng.standard_normal(shape or (_TEXTURE_PX, _TEXTURE_PX), np.float32)
    smooth = np.fft.ifft2(ndimage.fourier_gaussian(np.fft.fft2(white), sigma)).real
    return np.asarray(smooth / smooth.std(), np.float32)


def _warped(rng: Rng, field: Floats, reach_px: float, sigma: float) -> Floats:
    where = np.indices(field.shape) + reach_px * np.stack([_noise(rng, sigma) for _ in range(2)])
    return np.asarray(ndimage.map_coordinates(field, where, order=1, mode="grid-wrap"))


def _scatter(rng: Rng, spacing_px: float, jitter: float = 0.2) -> Floats:
    """(N, 2) points as (x, y), shaken off a honeycomb."""
    count = round(_TEXTURE_PX / spacing_px)
    points = np.indices((count, count)).reshape(2, -1).T.astype(float)
    points[:, 0] += points[:, 1] % 2 / 2
    return np.asarray((points + rng.normal(0, jitter, points.shape)) % count * _TEXTURE_PX / count)


def _nuclei(
    rng: Rng, centers: Floats, radii_px: tuple[float, float], angles: Floats, rim: float = 0.0
) -> Floats:
    """Hematoxylin of ellipses of varied size and depth. A `rim` makes them pale inside."""
    image = Image.new("F", (_TEXTURE_PX, _TEXTURE_PX))
    draw, turn = ImageDraw.Draw(image), np.exp(1j * np.linspace(0, 2 * np.pi, 14))
    for (x, y), angle in zip(centers, angles, strict=True):
        long, short = np.array(radii_px) * rng.uniform(0.8, 1.2, 2)
        edge = (long * turn.real + 1j * short * turn.imag) * np.exp(1j * angle) + x + 1j * y
        depth = rng.uniform(0.75, 1.1)
        outline = list(zip(edge.real.tolist(), edge.imag.tolist(), strict=True))
        draw.polygon(outline, fill=depth * (1 - rim), outline=depth, width=1)
    return np.asarray(image)


def _stained(rng: Rng, hematoxylin: Floats, eosin: Floats) -> Pixels:
    grain = [1 + 0.22 * _noise(rng, 0.9) + 0.1 * _noise(rng, 3) for _ in range(2)]
    density = (hematoxylin * grain[0])[..., None] * _HEMATOXYLIN
    density += (eosin * grain[1])[..., None] * _EOSIN
    density = ndimage.gaussian_filter(density.clip(0), (0.6, 0.6, 0), mode="wrap")
    return np.asarray(244 * np.exp(-density), np.uint8)


def _stroma(rng: Rng) -> Pixels:
    fibers = _warped(rng, _noise(rng, (1.2, 9)) + 0.5 * _noise(rng, (4, 14)), 14, 30)
    eosin = (0.55 + 0.3 * fibers).clip(0.02, 1.0)
    spindles, strays = _scatter(rng, 44, 0.5), _scatter(rng, 90, 0.5)
    nuclei = np.maximum(
        _nuclei(rng, spindles, (12, 3.5), rng.normal(0, 0.5, len(spindles)), 0.25),
        _nuclei(rng, strays, (5, 4.5), np.zeros(len(strays))),
    )
    return _stained(rng, 1.3 * nuclei + 0.22 * eosin, eosin)


def _tumor(rng: Rng) -> Pixels:
    glands = _noise(rng, 42)
    across = np.arctan2(*np.gradient(glands))
    centers = _scatter(rng, 16, 0.35)
    rows, cols = centers.astype(int).T[::-1]
    lining = glands[rows, cols] < 0.75
    angles = across[rows, cols][lining] + rng.normal(0, 0.3, lining.sum())
    nuclei = _nuclei(rng, centers[lining], (12, 6.5), angles, 0.35)
    solid = ((1.25 - glands + 0.06 * _noise(rng, 3)) * 12).clip(0.03, 1)
    return _stained(rng, (0.95 * nuclei + 0.35) * solid, (0.7 + 0.15 * _noise(rng, 5)) * solid)


def _lymphoid(rng: Rng) -> Pixels:
    centers = _scatter(rng, 12.5)
    nuclei = _nuclei(rng, centers, (5.3, 4.6), rng.uniform(0, np.pi, len(centers)), 0.1)
    between = (0.45 + 0.25 * _noise(rng, 2)).clip(0)
    return _stained(rng, 1.65 * nuclei + 0.2 * between, between + 0.3 * nuclei)


def layout(width_px: int, height_px: int, seed: int = 0) -> Pixels:
    """What lies where, at one element for every 16 pixels: a tumor ringed by lymphoid nodules."""
    shape, rng = (
        (height_px // _LAYOUT_STEP_PX, width_px // _LAYOUT_STEP_PX),
        Rng(np.random.PCG64(seed)),
    )
    y, x = (2 * axis / side - 1 for axis, side in zip(np.indices(shape), shape, strict=True))
    wobble = 0.035 * _noise(rng, shape[0] / 25, shape)
    kinds = np.where(np.hypot(x, y) + wobble < 0.92, STROMA, GLASS).astype(np.uint8)
    kinds[np.hypot(x + 0.18, y + 0.1) - wobble < 0.55] = TUMOR
    for at_x, at_y, radius in ((0.5, -0.2, 0.2), (0.1, 0.55, 0.18), (-0.5, 0.45, 0.14)):
        kinds[np.hypot(x - at_x, y - at_y) + wobble / 2 < radius] = LYMPHOID
    return kinds


def draw_slide(
    width_px: int, height_px: int, seed: int = 0, on_progress: OnProgress = quiet
) -> Pixels:
    rng = np.random.default_rng(seed)
    kinds = Image.fromarray(layout(width_px, height_px, seed))
    image = Image.new("RGB", (width_px, height_px), (244, 244, 244))
    painters = [(STROMA, _stroma), (TUMOR, _tumor), (LYMPHOID, _lymphoid)]
    for kind, paint in track(painters, "Drawing a synthetic slide", on_progress):
        # The texture's side is no multiple of a tile's, so that no two tiles are alike.
        margins = [(0, max(0, side - _TEXTURE_PX + 60)) for side in (height_px, width_px)]
        texture = np.pad(paint(rng)[:-60, :-60], [*margins, (0, 0)], "symmetric")
        mask = Image.fromarray(np.asarray(kinds) == kind).convert("L")
        mask = mask.resize(image.size, Image.Resampling.BILINEAR)
        image.paste(Image.fromarray(texture[:height_px, :width_px]), mask=mask)
    return np.asarray(image)


def write_slide(rgb: Pixels, path: Path, mpp: float = MPP) -> None:
    """Save pixels as a tiled, pyramidal TIFF."""
    with writing(path) as draft, tifffile.TiffWriter(draft) as tiff:
        for step in (1, 4, 16):
            tiff.write(
                np.asarray(Image.fromarray(rgb).reduce(step)),
                tile=(256, 256),
                compression="jpeg",
                resolution=(1e4 / mpp / step,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(step > 1),
                metadata=None,
            )


def synthetic_slide(on_progress: OnProgress = quiet) -> Path:
    """The demo's slide, drawn at first use."""
    path = cache_dir() / "samples" / _NAME
    if not path.is_file():
        write_slide(draw_slide(8960, 7168, on_progress=on_progress), path)
    return path


def is_synthetic(path: Path) -> bool:
    return path.name == _NAME

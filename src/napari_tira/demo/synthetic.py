"""A drawn, H&E-like slide for the demo: glands of tumor, fibrous stroma and lymphoid areas."""

from pathlib import Path

import numpy as np
import shapely
import tifffile
from PIL import Image

from napari_tira.demo.textures import GLASS_LEVEL, Texture, paint, smooth_noise
from tira_engine import Region
from tira_engine.frontend import OnProgress, OpenSlide, Pixels, cache_dir, quiet, track, writing

SYNTHETIC_NOTICE = "This slide is synthetic: drawn by a program. Its scores mean nothing."
MPP = 0.5
GLASS, STROMA, TUMOR, LYMPHOID = range(4)
_NAME = "synthetic-slide.tiff"
# Not a multiple of a tile's side, so that no two tiles look the same.
_TEXTURE_PX = 1080
_LAYOUT_STEP_PX = 16
# Places in the layout run from -1 to 1 across the slide.
_TUMOR_AT, _TUMOR_RADIUS = (-0.18, -0.1), 0.55
_TEXTURES = {
    STROMA: Texture(
        gland_px=33,
        lumen_level=2.4,
        apical_gap=0.1,
        spacing_px=25,
        nucleus_long_px=19,
        nucleus_short_px=5.3,
        size_spread=0.32,
        angle_spread=0.28,
        nucleus_stain=0.75,
        nucleus_pallor=0.3,
        eosin=0.6,
        haze=0.12,
        fiber_contrast=0.67,
        fiber_width_px=1.5,
        fiber_length_px=3.3,
        wave_px=12,
        mottle=0.21,
        grain=0.2,
        softness_px=1.1,
    ),
    TUMOR: Texture(
        gland_px=44,
        lumen_level=1.1,
        apical_gap=0.25,
        spacing_px=13,
        nucleus_long_px=12,
        nucleus_short_px=3.2,
        size_spread=0.23,
        angle_spread=0.27,
        nucleus_stain=1.0,
        nucleus_pallor=0.45,
        eosin=0.65,
        haze=0.42,
        fiber_contrast=0.25,
        fiber_width_px=1.9,
        fiber_length_px=2.1,
        wave_px=10,
        mottle=0.13,
        grain=0.38,
        softness_px=0.7,
    ),
    LYMPHOID: Texture(
        gland_px=21,
        lumen_level=4,
        apical_gap=0.1,
        spacing_px=9.8,
        nucleus_long_px=3.7,
        nucleus_short_px=4.8,
        size_spread=0.08,
        angle_spread=7,
        nucleus_stain=2.9,
        nucleus_pallor=0.15,
        eosin=0.36,
        haze=0.22,
        fiber_contrast=0.7,
        fiber_width_px=1.4,
        fiber_length_px=1.5,
        wave_px=7,
        mottle=0.07,
        grain=0.35,
        softness_px=1.0,
    ),
}


def layout(width_px: int, height_px: int, seed: int = 0) -> Pixels:
    """What lies where, at one element for every 16 pixels: a tumor ringed by lymphoid nodules."""
    shape = (height_px // _LAYOUT_STEP_PX, width_px // _LAYOUT_STEP_PX)
    rng = np.random.default_rng(seed)
    y, x = (2 * axis / side - 1 for axis, side in zip(np.indices(shape), shape, strict=True))
    wobble = 0.035 * smooth_noise(rng, shape, shape[0] / 25)
    kinds = np.where(np.hypot(x, y) + wobble < 0.92, STROMA, GLASS).astype(np.uint8)
    kinds[np.hypot(x - _TUMOR_AT[0], y - _TUMOR_AT[1]) - wobble < _TUMOR_RADIUS] = TUMOR
    for at_x, at_y, radius in ((0.5, -0.2, 0.2), (0.1, 0.55, 0.18), (-0.5, 0.45, 0.14)):
        kinds[np.hypot(x - at_x, y - at_y) + wobble / 2 < radius] = LYMPHOID
    return kinds


def tumor_outline(opened: OpenSlide) -> Region:
    """An outline around the drawn tumor. The tissue classifier may not take it for tumor."""
    circle = shapely.Point(_TUMOR_AT).buffer(_TUMOR_RADIUS)
    size = opened.slide.size
    half_px = np.array([size.width_px, size.height_px]) / 2
    return Region((shapely.transform(circle, lambda xy: (xy + 1) * half_px),))


def draw_slide(
    width_px: int, height_px: int, seed: int = 0, on_progress: OnProgress = quiet
) -> Pixels:
    rng = np.random.default_rng(seed)
    kinds = Image.fromarray(layout(width_px, height_px, seed))
    image = Image.new("RGB", (width_px, height_px), (GLASS_LEVEL,) * 3)
    margins = [(0, max(0, side - _TEXTURE_PX)) for side in (height_px, width_px)]
    for kind in track(list(_TEXTURES), "Drawing a synthetic slide", on_progress):
        texture = np.pad(paint(_TEXTURES[kind], _TEXTURE_PX, rng), [*margins, (0, 0)], "wrap")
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

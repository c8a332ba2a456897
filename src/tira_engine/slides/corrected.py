"""A slide as it is meant to look: with square pixels, and in the colors of its ICC profile."""

import functools
import math
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from tira_engine.core.arrays import Pixels
from tira_engine.slides.resolution import MAX_ASPECT, SAME_SHARE
from tira_engine.slides.slide import Box, Edges, Size, Slide, resampled_part, rescaled

_MOST_TILE_REDUCTION = 8


def corrected(stored: Slide, follows_icc: bool) -> Slide:
    """The slide with square pixels and true colors. Most need neither, and are returned as is."""
    to_srgb = None
    if follows_icc and stored.icc_profile:
        try:
            to_srgb = _transform_to_srgb(stored.icc_profile)
        except ImageCms.PyCMSError:
            stored.reading = replace(stored.reading, has_unusable_profile=True)
    aspect = stored.pixel_aspect
    if math.isclose(aspect, 1, rel_tol=SAME_SHARE) or not 1 / MAX_ASPECT <= aspect <= MAX_ASPECT:
        aspect = 1.0
    return CorrectedSlide(stored, aspect, to_srgb) if to_srgb or aspect != 1 else stored


class CorrectedSlide(Slide):
    """Oblong pixels are resampled to their longer side, so that no detail is made up."""

    def __init__(
        self, stored: Slide, aspect: float, to_srgb: ImageCms.ImageCmsTransform | None
    ) -> None:
        self._stored, self._to_srgb = stored, to_srgb
        self.path, self.recorded, self.bounds = stored.path, stored.recorded, stored.bounds
        self.is_in_strips, self.scenes = stored.is_in_strips, stored.scenes
        self.levels = tuple(_squared(size, aspect) for size in stored.levels)
        stretch = (
            stored.size.width_px / self.size.width_px,
            stored.size.height_px / self.size.height_px,
        )
        self.reading = replace(stored.reading, stretch=stretch)

    @property
    def file_size(self) -> Size:
        return self._stored.size

    def read(self, level: int, box: Box) -> Pixels:
        return self.resampled(level, box.edges, Size(box.width, box.height), "bicubic")

    def resampled(self, level: int, edges: Edges, size: Size, resize: str) -> Pixels:
        edges = self._as_stored(level, edges)
        box = Box.around(edges)
        # Pixels that are averaged in the file's own colors come out a little different, which
        # moves a score. Only an overview is converted last, when it has the fewest pixels.
        if box.width > _MOST_TILE_REDUCTION * size.width_px:
            return self._in_srgb(self._stored.resampled(level, edges, size, resize))
        return resampled_part(self._in_srgb(self._stored.read(level, box)), edges, size, resize)

    def plain_color(self, level: int, box: Box) -> Pixels | None:
        color = self._stored.plain_color(level, Box.around(self._as_stored(level, box.edges)))
        return None if color is None else self._in_srgb(color.reshape(1, 1, 3)).reshape(3)

    def _as_stored(self, level: int, edges: Edges) -> Edges:
        return rescaled(edges, self.levels[level], self._stored.levels[level])

    def _in_srgb(self, rgb: Pixels) -> Pixels:
        return np.asarray(self._to_srgb.apply(Image.fromarray(rgb))) if self._to_srgb else rgb

    def files(self) -> list[Path]:
        return self._stored.files()

    def close(self) -> None:
        self._stored.close()


def _squared(size: Size, aspect: float) -> Size:
    width_px, height_px = size.width_px * min(1, aspect), size.height_px / max(1, aspect)
    return Size(max(1, round(width_px)), max(1, round(height_px)))


# The tile images of a folder share one profile, and a transform is slow to build.
@functools.lru_cache(maxsize=4)
def _transform_to_srgb(icc_profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """The conversion from a profile to sRGB. None if it is sRGB already, which saves the time."""
    profile = ImageCms.getOpenProfile(BytesIO(icc_profile))
    intent = ImageCms.Intent(ImageCms.getDefaultIntent(profile))
    transform = ImageCms.buildTransform(
        profile, ImageCms.createProfile("sRGB"), "RGB", "RGB", intent
    )
    colors = (17 * np.indices((16, 16, 16), np.uint8).T).reshape(64, 64, 3)
    moved = np.asarray(transform.apply(Image.fromarray(colors)), int) - colors
    return transform if np.abs(moved).max() > 1 else None

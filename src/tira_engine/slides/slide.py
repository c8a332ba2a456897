"""What every slide reader provides, and reading any region at any scale on top of that."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from tira_engine.arrays import Pixels
from tira_engine.slides.resolution import RecordedResolution

# A level a few percent coarser than asked for is as good, and far cheaper than the next one.
_LEVEL_TOLERANCE = 1.06


@dataclass(frozen=True)
class Size:
    width_px: int
    height_px: int


@dataclass(frozen=True)
class Box:
    """A rectangle in the pixels of one level, measured from the corner of its whole plane."""

    x: int
    y: int
    width: int
    height: int


class Slide(ABC):
    """An open image pyramid. Reading is safe from several threads."""

    path: Path
    levels: tuple[Size, ...]
    recorded: RecordedResolution | None = None
    # The scanned area, where a format records one. QuPath crops MRXS and SCN to it.
    bounds: Box | None = None
    # Whether pixels are stored in rows as wide as the slide, and not in tiles.
    is_in_strips = False
    # How many scans the file holds, of which this is the largest.
    scenes = 1

    @abstractmethod
    def read(self, level: int, box: Box) -> Pixels:
        """(height, width, 3) RGB of a box inside a level, white where nothing was scanned."""

    @abstractmethod
    def close(self) -> None: ...

    def files(self) -> list[Path]:
        """Every file that holds this slide's pixels."""
        return [self.path]

    @property
    def size(self) -> Size:
        return self.levels[0]

    @property
    def bounds_origin_px(self) -> tuple[int, int]:
        return (self.bounds.x, self.bounds.y) if self.bounds else (0, 0)

    def level_for(self, downsample: float) -> int:
        """The coarsest level that is fine enough for `downsample`."""
        limit = max(1.0, downsample * _LEVEL_TOLERANCE)
        return sum(self.size.width_px / size.width_px <= limit for size in self.levels) - 1

    def read_scaled(self, box: Box, size: Size, resize: str = "bicubic") -> Pixels:
        """A level-0 box, resampled to `size` from the cheapest level that will do."""
        return self.read_from(self.level_for(box.width / size.width_px), box, size, resize)

    def read_from(self, level: int, box: Box, size: Size, resize: str) -> Pixels:
        """A level-0 box, resampled to `size` from this level."""
        plane = self.levels[level]
        left, right = (x * plane.width_px / self.size.width_px for x in (box.x, box.x + box.width))
        top, bottom = (
            y * plane.height_px / self.size.height_px for y in (box.y, box.y + box.height)
        )
        x, y = math.floor(left), math.floor(top)
        rgb = self.read(level, Box(x, y, math.ceil(right) - x, math.ceil(bottom) - y))
        scaled = Image.fromarray(rgb).resize(
            (size.width_px, size.height_px),
            Image.Resampling[resize.upper()],
            (left - x, top - y, right - x, bottom - y),
            reducing_gap=3.0,
        )
        return np.asarray(scaled)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def assemble(box: Box, shape: tuple[int, int], segment: Callable[[int, int], Pixels]) -> Pixels:
    """A box of an image that is stored as (height, width) segments, fetched by row and column."""
    height, width = shape
    rgb = np.empty((box.height, box.width, 3), np.uint8)
    for row in range(box.y // height, (box.y + box.height - 1) // height + 1):
        for col in range(box.x // width, (box.x + box.width - 1) // width + 1):
            top, left = row * height - box.y, col * width - box.x
            part = segment(row, col)[
                max(0, -top) : box.height - top, max(0, -left) : box.width - left
            ]
            top, left = max(0, top), max(0, left)
            rgb[top : top + part.shape[0], left : left + part.shape[1]] = part
    return rgb


def on_white(image: Image.Image) -> Pixels:
    """RGB pixels, with transparent parts as white glass. Dropping alpha would make them black."""
    if not image.has_transparency_data:
        return np.asarray(image.convert("RGB"))
    rgba = image.convert("RGBA")
    white = Image.new("RGB", image.size, "white")
    white.paste(rgba, mask=rgba)
    return np.asarray(white)

"""What every slide reader provides, and reading any region at any scale on top of that."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from tira_engine.core.arrays import Pixels
from tira_engine.slides.reading import Reading
from tira_engine.slides.resolution import RecordedResolution

# A level a few percent coarser than asked for is as good, and far cheaper than the next one.
_LEVEL_TOLERANCE = 1.06
WHITE = np.full(3, 255, np.uint8)
# Left, top, right and bottom, which may lie between pixels.
Edges = tuple[float, float, float, float]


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

    @property
    def edges(self) -> Edges:
        return self.x, self.y, self.x + self.width, self.y + self.height

    @classmethod
    def around(cls, edges: Edges) -> "Box":
        """The smallest box of whole pixels that holds these edges."""
        x, y = math.floor(edges[0]), math.floor(edges[1])
        return cls(x, y, math.ceil(edges[2]) - x, math.ceil(edges[3]) - y)


def rescaled(edges: Edges, old: Size, new: Size) -> Edges:
    """The same area in another copy of the image, such as another level."""
    left, right = (x * new.width_px / old.width_px for x in edges[::2])
    top, bottom = (y * new.height_px / old.height_px for y in edges[1::2])
    return left, top, min(right, new.width_px), min(bottom, new.height_px)


class Slide(ABC):
    """An open image pyramid. Reading is safe from several threads."""

    path: Path
    levels: tuple[Size, ...]
    recorded: RecordedResolution | None = None
    reading = Reading()
    # A pixel's width over its height.
    pixel_aspect = 1.0
    icc_profile: bytes | None = None
    # The scanned area in the file's own pixels, where it records one. QuPath crops to it.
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

    def plain_color(self, level: int, box: Box) -> Pixels | None:
        """The (3,) color of a box, if the file shows without decoding that it has only one."""
        return None

    def files(self) -> list[Path]:
        """Every file that holds this slide's pixels."""
        return [self.path]

    @property
    def size(self) -> Size:
        return self.levels[0]

    @property
    def file_size(self) -> Size:
        """The size that other programs show. It differs from `size` if pixels are not square."""
        return self.size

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
        return self.resampled(
            level, rescaled(box.edges, self.size, self.levels[level]), size, resize
        )

    def resampled(self, level: int, edges: Edges, size: Size, resize: str) -> Pixels:
        """An area in one level's pixels, resampled to `size`."""
        return resampled_part(self.read(level, Box.around(edges)), edges, size, resize)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def resampled_part(rgb: Pixels, edges: Edges, size: Size, resize: str) -> Pixels:
    """The area within `edges` at another size, given the pixels of the box around it."""
    box, (left, top, right, bottom) = Box.around(edges), edges
    scaled = Image.fromarray(rgb).resize(
        (size.width_px, size.height_px),
        Image.Resampling[resize.upper()],
        (left - box.x, top - box.y, right - box.x, bottom - box.y),
        reducing_gap=3.0,
    )
    return np.asarray(scaled)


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

"""One level of a pyramid as a file stores it: in planes, each cut into tiles or strips."""

import math
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np

from tira_engine.core.arrays import Flags, Ints
from tira_engine.slides.channels import EXPORT_AS_RGB, Samples
from tira_engine.slides.slide import Box, Size
from tira_engine.slides.unsupported import unsupported

MAX_SEGMENT_PIXELS = 500_000_000
MAX_PLANES = 256


class StoredLevel(ABC):
    """What a format must provide of one level, for `SegmentedSlide` to read it.

    A segment is a tile, strip or chunk. Planes are focal planes, or other repeats of a scene.
    """

    size: Size
    # Height and width.
    segment_shape: tuple[int, int]
    planes: int
    channels: int
    dtype: np.dtype

    @abstractmethod
    def stored(self, plane: int) -> Flags:
        """(rows, cols): which segments the file holds."""

    @abstractmethod
    def samples(self, plane: int, row: int, col: int) -> Samples:
        """(height, width, channels) of a stored segment. Raises `SlideError` if it is damaged."""

    def repeats_one_blank(self, plane: int, rows: slice, cols: slice) -> bool:
        """Whether these stored segments are known to be copies of one nearly empty one."""
        return False

    @property
    def grid_shape(self) -> tuple[int, int]:
        height, width = self.segment_shape
        return math.ceil(self.size.height_px / height), math.ceil(self.size.width_px / width)

    def segments_under(self, box: Box) -> tuple[slice, slice]:
        height, width = self.segment_shape
        return (
            slice(box.y // height, math.ceil((box.y + box.height) / height)),
            slice(box.x // width, math.ceil((box.x + box.width) / width)),
        )

    def box_of(self, row: int, col: int, rows: int = 1, cols: int = 1) -> Box:
        """The pixels of these segments, without the padding past the image's edge."""
        height, width = self.segment_shape
        x, y = int(col) * width, int(row) * height
        right = min(x + int(cols) * width, self.size.width_px)
        return Box(x, y, right - x, min(y + int(rows) * height, self.size.height_px) - y)

    def spread(self, plane: int, pixels: int) -> Ints:
        """(N, 2) rows and columns of stored segments from all over, of about this many pixels."""
        places = np.argwhere(self.stored(plane))
        count = math.ceil(pixels / math.prod(self.segment_shape))
        return np.random.default_rng(0).permutation(places)[:count]

    def require_readable(self, path: Path) -> None:
        if self.dtype.kind != "u" or self.dtype.itemsize > 2:
            raise unsupported(path, f"an image of {self.dtype.name} samples", EXPORT_AS_RGB)
        if math.prod(self.segment_shape) > MAX_SEGMENT_PIXELS:
            raise unsupported(path, "one huge block of pixels", "Export it as a tiled TIFF.")
        if self.planes > MAX_PLANES:
            raise unsupported(path, f"a stack of over {MAX_PLANES} planes", "Export one plane.")

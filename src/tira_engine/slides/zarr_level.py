"""One level of an OME-Zarr: an array whose axes may come in any order."""

import functools
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tira_engine.core.arrays import Flags
from tira_engine.core.errors import SlideError
from tira_engine.slides.channels import Samples
from tira_engine.slides.slide import Size
from tira_engine.slides.stored_level import MAX_SEGMENT_PIXELS, StoredLevel
from tira_engine.slides.unsupported import unsupported

if TYPE_CHECKING:
    import zarr

_MAX_CHUNKS = 50_000_000


class ZarrLevel(StoredLevel):
    """One array of a Zarr. `axes` holds 'x', 'y' and perhaps 'c'. All others run over planes."""

    def __init__(self, path: Path, array: "zarr.Array[Any]", axes: Sequence[str]) -> None:
        self._path, self._array, self._axes = path, array, axes
        sizes, chunks = (dict(zip(axes, one, strict=True)) for one in (array.shape, array.chunks))
        self.size, self.segment_shape = Size(sizes["x"], sizes["y"]), (chunks["y"], chunks["x"])
        self._plane_axes = {axis: sizes[axis] for axis in axes if axis not in ("x", "y", "c")}
        self.planes, self.channels = math.prod(self._plane_axes.values()), sizes.get("c", 1)
        self.dtype = np.dtype(array.dtype)
        self.fill = array.fill_value or 0
        if math.prod(array.chunks) > 3 * MAX_SEGMENT_PIXELS or array.nchunks > _MAX_CHUNKS:
            raise unsupported(path, f"a chunk size of {array.chunks}", "Use chunks of 1024 px.")

    def stored(self, plane: int) -> Flags:
        return self._stored

    @functools.cached_property
    def _stored(self) -> Flags:
        """Where any plane has a file. A file's name is its place, and a shard holds many chunks."""
        stored, folder = np.zeros(self.grid_shape, bool), self._path / self._array.path
        y, x = self._axes.index("y"), self._axes.index("x")
        down, across = np.floor_divide(
            self._array.shards or self._array.chunks, self._array.chunks
        )[[y, x]]
        for parent, _, names in os.walk(folder, followlinks=True):
            for name in names:
                key = f"{parent.removeprefix(str(folder))}/{name}"
                place = [int(number) for number in re.findall(r"\d+", key)]
                if len(place) == len(self._axes):
                    stored[place[y] * down :, place[x] * across :][:down, :across] = True
        return stored

    def samples(self, plane: int, row: int, col: int) -> Samples:
        box = self.box_of(row, col)
        place = np.unravel_index(plane, (1, *self._plane_axes.values()))[1:]
        picked: dict[str, Any] = dict(zip(self._plane_axes, map(int, place), strict=True))
        picked |= {"y": slice(box.y, box.y + box.height), "x": slice(box.x, box.x + box.width)}
        try:
            block = np.asarray(self._array[tuple(picked.get(a, slice(None)) for a in self._axes)])
        except MemoryError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            raise SlideError(f"Part of {self._path.name} cannot be decoded ({error}).") from error
        kept = [axis for axis in self._axes if axis not in self._plane_axes]
        samples = np.atleast_3d(block.transpose([kept.index(a) for a in "yxc" if a in kept]))
        self._require_every_channel(samples)
        return np.ascontiguousarray(samples)

    def _require_every_channel(self, samples: Samples) -> None:
        """Refuse a chunk that lacks a channel. Zarr reads a lost file as zeros, which tints it."""
        some = samples[::4, ::4, :3]
        # Under brightfield, a channel that is lit all over is never beside one that is black.
        if not self.fill and some.all(axis=(0, 1)).any() and not samples[..., :3].any((0, 1)).all():
            raise SlideError(f"Part of {self._path.name} lacks one of its channels.")

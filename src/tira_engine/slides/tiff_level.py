"""One level of a TIFF: which pages are its planes and channels, and decoding their tiles."""

import math
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import simplejpeg
import tifffile

from tira_engine.core.arrays import Flags, Ints
from tira_engine.core.errors import SlideError
from tira_engine.slides.channels import EXPORT_AS_RGB, Samples
from tira_engine.slides.damage import require_sound_stream
from tira_engine.slides.slide import Box, Size
from tira_engine.slides.stored_level import StoredLevel
from tira_engine.slides.unsupported import unsupported

Page = tifffile.TiffPage | tifffile.TiffFrame
# Bytes that no tissue would be compressed to, as a share of a tile's raw size.
_BLANK_SHARE = 1 / 40


class TiffLevel(StoredLevel):
    """The pages of these series, all of one size. `lock` guards the position in their files."""

    def __init__(
        self, path: Path, series: Sequence[tifffile.TiffPageSeries], lock: threading.Lock
    ) -> None:
        self._path, self._lock = path, lock
        self.key = key = series[0].keyframe
        self._pictures = [pages for one in series for pages in _pictures(path, one)]
        self.size = Size(key.imagewidth, key.imagelength)
        strip = (min(key.rowsperstrip, key.imagelength), key.imagewidth)
        self.segment_shape = (key.tilelength, key.tilewidth) if key.is_tiled else strip
        # A page may be a stack in itself, with tiles that are several planes deep.
        self._depth, self._tile_depth = key.imagedepth, max(1, key.tiledepth)
        self.planes = len(self._pictures) * self._depth
        self._palette = key.colormap if key.photometric == tifffile.PHOTOMETRIC.PALETTE else None
        self.channels = len(self._pictures[0]) * key.samplesperpixel
        self.dtype = np.dtype(key.dtype)
        if self._palette is not None:
            self.channels, self.dtype = 3, np.dtype(np.uint8)
        self._tables = {page: self._table(page) for pages in self._pictures for page in pages}
        self._stored: dict[int, Flags] = {}
        # tifffile builds a decoder at first use and may seek to do so, which threads must not meet.
        self._decoders = {page: (page.keyframe or key).decode for page in self._tables}

    def _table(self, page: Page) -> Ints:
        """Offsets and byte counts, as (2, samples stored apart, depth in tiles, rows, cols)."""
        shape = (self.key.shaped[0], math.ceil(self._depth / self._tile_depth), *self.grid_shape)
        count = math.prod(shape)
        if min(len(page.dataoffsets), len(page.databytecounts)) < count:
            raise SlideError(f"{self._path.name} is damaged: its list of tiles is incomplete.")
        table = np.array([page.dataoffsets[:count], page.databytecounts[:count]], np.int64)
        # tifffile closes the other files of an OME-TIFF once it has listed their pages.
        page.parent.filehandle.open()
        if table.sum(axis=0).max() > page.parent.filehandle.size:
            raise cut_short(self._path)
        return table.reshape(2, *shape)

    def _parts(self, plane: int) -> list[tuple[Page, int, int]]:
        """The page, sample and depth in tiles of each part of a plane that is stored by itself."""
        picture, depth = divmod(plane, self._depth)
        samples = range(self.key.shaped[0])
        pages = self._pictures[picture]
        return [(page, sample, depth // self._tile_depth) for page in pages for sample in samples]

    def stored(self, plane: int) -> Flags:
        if plane not in self._stored:
            counts = [self._tables[page][1, sample, z] for page, sample, z in self._parts(plane)]
            self._stored[plane] = np.asarray(np.any(counts, axis=0))
        return self._stored[plane]

    def samples(self, plane: int, row: int, col: int) -> Samples:
        depth = plane % self._depth % self._tile_depth
        parts = [self._decoded(page, (*at, row, col))[depth] for page, *at in self._parts(plane)]
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        if self._palette is not None:
            samples = (self._palette.T[samples[..., 0]] >> 8).astype(np.uint8)
        return cast(Samples, samples)

    def _decoded(self, page: Page, place: tuple[int, ...]) -> Any:
        """One stored tile, decoded to (depth, height, width, samples)."""
        index = int(np.ravel_multi_index(place, self._tables[page].shape[1:]))
        try:
            data = self._sound_bytes(page, place)
            return self._decoders[page](data, index, jpegtables=page.jpegtables)[0]
        except (ValueError, RuntimeError) as error:
            raise self._damaged(error) from error

    def require_sound(self, box: Box) -> None:
        """Check the bytes under a box of the first plane, for a decoder that would not."""
        rows, cols = self.segments_under(box)
        try:
            for row, col in np.argwhere(self.stored(0)[rows, cols]).tolist():
                for page, *at in self._parts(0):
                    self._sound_bytes(page, (*at, rows.start + row, cols.start + col))
        except ValueError as error:
            raise self._damaged(error) from error

    def _sound_bytes(self, page: Page, place: tuple[int, ...]) -> bytes:
        offsets, counts = self._tables[page]
        data = self._bytes(page, int(offsets[place]), int(counts[place]))
        if not data:
            raise ValueError("one of its channels is missing")
        if self.key.compression == tifffile.COMPRESSION.JPEG:
            _require_sound_jpeg(data, page.jpegtables)
        if self.key.compression != tifffile.COMPRESSION.NONE:
            require_sound_stream(data)
        return data

    def _bytes(self, page: Page, offset: int, count: int) -> bytes:
        with self._lock:
            page.parent.filehandle.seek(offset)
            return page.parent.filehandle.read(count)

    def _damaged(self, error: Exception) -> SlideError:
        return SlideError(f"Part of {self._path.name} cannot be decoded ({error}).")

    def repeats_one_blank(self, plane: int, rows: slice, cols: slice) -> bool:
        most_bytes = _BLANK_SHARE * math.prod(self.key.chunks) * self.dtype.itemsize
        for page, sample, z in self._parts(plane):
            offsets, counts = self._tables[page][:, sample, z, rows, cols]
            count = int(counts.max())
            if count > most_bytes or counts.min() < count:
                return False
            copies = (self._bytes(page, offset, count) for offset in np.unique(offsets).tolist())
            first = next(copies)
            if any(copy != first for copy in copies):
                return False
        return True

    def require_readable(self, path: Path) -> None:
        key, colors = self.key, tifffile.PHOTOMETRIC
        is_jpeg = key.compression == tifffile.COMPRESSION.JPEG
        known = (colors.RGB, colors.MINISBLACK, colors.PALETTE, *[colors.YCBCR] * is_jpeg)
        # Packed colors, such as 5 + 6 + 5 bits, are decoded to 8 bits each.
        is_shallow = self._palette is None and key.bitspersample in range(8)
        if key.photometric not in known or is_shallow:
            raise unsupported(path, "this way of storing colors", EXPORT_AS_RGB)
        if key.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise unsupported(path, f"TIFF compression {int(key.compression)}")
        super().require_readable(path)


def cut_short(path: Path) -> SlideError:
    return SlideError(f"{path.name} is cut short. Copy or download it again.")


def _pictures(path: Path, series: tifffile.TiffPageSeries) -> list[list[Page]]:
    """The pages of each picture in a series: one, or else one for each channel."""
    pages = list(series)
    if None in pages:
        raise SlideError(
            f"Some planes of {path.name} are missing. Copy all of its files, under their own names."
        )
    # The first axes of a series run over its pages, and the others lie within each page.
    products = np.cumprod([1, *series.shape]).tolist()
    axes = series.axes[: products.index(len(pages))] if len(pages) in products else ""
    numbers = np.arange(len(pages)).reshape(series.shape[: len(axes)] or -1)
    channel_axes = [i for i, axis in enumerate(axes) if axis in "CS"]
    if channel_axes and series.keyframe.samplesperpixel == 1:
        numbers = np.moveaxis(numbers, channel_axes[0], -1)
    else:
        numbers = numbers[..., None]
    rows = numbers.reshape(-1, numbers.shape[-1]).tolist()
    return [[cast(Page, pages[number]) for number in row] for row in rows]


def _require_sound_jpeg(data: bytes, tables: bytes | None) -> None:
    """Check a JPEG tile with a second decoder, since tifffile's silently fills damage with grey.

    The second one knows fewer kinds of JPEG, so its errors count only if they report corruption.
    """
    whole = tables[:-2] + data[2:] if tables else data
    try:
        simplejpeg.decode_jpeg(whole, "gray", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if "Corrupt JPEG" in str(error) or "Premature end" in str(error):
            raise

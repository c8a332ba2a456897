"""TIFF, OME-TIFF and JPEG-compressed SVS, decoded tile by tile with tifffile."""

import re
import threading
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast
from xml.etree import ElementTree

import numpy as np
import tifffile
from PIL import Image

from tira_engine.arrays import Pixels
from tira_engine.errors import SlideError
from tira_engine.slides.resolution import COARSEST_TAGGED_MPP, RecordedResolution
from tira_engine.slides.slide import Box, Size, Slide, assemble, on_white

_CACHE_BYTES = 96 * 2**20
_DECODING_LOCKS = 128
MAX_SEGMENT_PIXELS = 500_000_000
_MICRONS_PER_TIFF_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1_000.0, 5: 1.0}
_MICRONS_PER_OME_UNIT = {"nm": 1e-3, "\u00b5m": 1.0, "\u03bcm": 1.0, "um": 1.0, "mm": 1e3, "m": 1e6}
_JPEG_END = b"\xff\xd9"
Page = tifffile.TiffPage | tifffile.TiffFrame


class TiffSlide(Slide):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._tiff = tifffile.TiffFile(path)
        try:
            self._open()
        except BaseException:
            self._tiff.close()
            raise

    def _open(self) -> None:
        series = self._tiff.series
        largest = max(range(len(series)), key=lambda index: series[index].size)
        self._planes = [_planes(level) for level in series[largest].levels]
        self._keys = [level.keyframe for level in series[largest].levels]
        first = self._keys[0]
        _require_readable(self.path, first, [page for level in self._planes for page in level])
        self.levels = tuple(Size(key.imagewidth, key.imagelength) for key in self._keys)
        self.recorded = _recorded_resolution(self._tiff, first, largest)
        self._lock = threading.Lock()
        # Segments of a file in strips are as wide as the slide, so count in bytes.
        capacity = max(4, _CACHE_BYTES // int(np.prod(first.chunks)))
        self._decoded = lru_cache(capacity)(self._decode)
        self._decoding = [threading.Lock() for _ in range(_DECODING_LOCKS)]
        self.is_in_strips = not first.is_tiled

    def read(self, level: int, box: Box) -> Pixels:
        return assemble(box, _segment_shape(self._keys[level]), partial(self._segment, level))

    def _segment(self, *place: int) -> Pixels:
        """Threads that read neighboring tiles wait for one another, and decode nothing twice."""
        with self._decoding[hash(place) % _DECODING_LOCKS]:
            return self._decoded(*place)

    def _decode(self, level: int, row: int, col: int) -> Pixels:
        """One stored tile or strip as RGB, whether its channels lie together or apart."""
        key = self._keys[level]
        height, width = _segment_shape(key)
        down, across = -(-key.imagelength // height), -(-key.imagewidth // width)
        parts = [
            self._decode_part(page, key, (plane * down + row) * across + col)
            for page in self._planes[level]
            for plane in range(key.shaped[0])
        ]
        if any(part is None for part in parts):
            return np.full((height, width, 3), 255, np.uint8)
        return _as_rgb(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1), key)

    def _decode_part(self, page: Page, key: tifffile.TiffPage, index: int) -> Any:
        """(height, width, samples), or None where the scanner stored nothing."""
        if not page.databytecounts[index]:
            return None
        with self._lock:
            self._tiff.filehandle.seek(page.dataoffsets[index])
            data = self._tiff.filehandle.read(page.databytecounts[index])
        try:
            # The JPEG decoder would fill a cut-off tile with grey and say nothing.
            if key.compression == tifffile.COMPRESSION.JPEG and _JPEG_END not in data:
                raise ValueError("a JPEG tile has no end")
            return cast(Any, key.decode(data, index, jpegtables=page.jpegtables)[0])[0]
        except (ValueError, RuntimeError) as error:
            raise SlideError(f"Part of {self.path.name} cannot be decoded ({error}).") from error

    def close(self) -> None:
        self._decoded.cache_clear()
        self._tiff.close()


def is_plain_jpeg_svs(path: Path) -> bool:
    """Whether an Aperio file is of the kind that decodes to the same pixels as with OpenSlide."""
    with tifffile.TiffFile(path) as tiff:
        return tiff.pages.first.compression == tifffile.COMPRESSION.JPEG


def _planes(level: tifffile.TiffPageSeries) -> list[Page]:
    """The pages that make one picture: three if the channels are pages, else the first alone."""
    pages = [page for page in level.pages if page is not None]
    channels_are_pages = level.keyframe.samplesperpixel == 1 and level.axes in ("CYX", "SYX")
    return pages[:3] if channels_are_pages and len(pages) >= 3 else pages[:1]


def _segment_shape(page: tifffile.TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip, page.imagelength), page.imagewidth


def _as_rgb(samples: Any, page: tifffile.TiffPage) -> Pixels:
    if page.colormap is not None:
        return cast(Pixels, (page.colormap.T[samples[..., 0]] >> 8).astype(np.uint8))
    if samples.dtype == np.uint16:
        samples = (samples >> (page.bitspersample - 8)).astype(np.uint8)
    if samples.shape[-1] < 3:
        return cast(Pixels, np.repeat(samples[..., :1], 3, axis=-1))
    if samples.shape[-1] == 4:
        return on_white(Image.fromarray(samples))
    return cast(Pixels, samples[..., :3])


def _require_readable(path: Path, first: tifffile.TiffPage, pages: list[Page]) -> None:
    colors = tifffile.PHOTOMETRIC
    is_jpeg = first.compression == tifffile.COMPRESSION.JPEG
    known = first.photometric in (colors.RGB, colors.MINISBLACK, colors.PALETTE) or (
        first.photometric == colors.YCBCR and is_jpeg
    )
    if first.dtype not in (np.uint8, np.uint16) or not known:
        raise SlideError(f"{path.name} does not hold RGB pixels. Export it as 8-bit RGB.")
    if np.prod(_segment_shape(first), dtype=float) > MAX_SEGMENT_PIXELS:
        raise SlideError(f"{path.name} is one huge block of pixels. Export it as a tiled TIFF.")
    end = max(np.add(page.dataoffsets, page.databytecounts).max() for page in pages)
    if end > path.stat().st_size:
        raise SlideError(f"{path.name} is cut short. Copy or download it again.")


def _recorded_resolution(
    tiff: tifffile.TiffFile, page: tifffile.TiffPage, series: int
) -> RecordedResolution | None:
    if tiff.is_svs:
        fields = dict(re.findall(r"\|(MPP|AppMag) *= *(\d+(?:[.,]\d+)?)", page.description))
        numbers = {name: float(value.replace(",", ".")) for name, value in fields.items()}
        if "MPP" in numbers:
            mpp = numbers["MPP"]
            return RecordedResolution(mpp, mpp, "aperio metadata", numbers.get("AppMag"))
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Pixels")[series].attrib
        if "PhysicalSizeX" in pixels and "PhysicalSizeY" in pixels:
            mpp_x, mpp_y = (_ome_microns(pixels, axis) for axis in "XY")
            return RecordedResolution(mpp_x, mpp_y, "OME metadata")
    microns = _MICRONS_PER_TIFF_UNIT.get(page.resolutionunit)
    if tiff.imagej_metadata and tiff.imagej_metadata.get("unit") in ("um", "micron", r"\u00B5m"):
        microns = 1.0
    if microns is None or "XResolution" not in page.tags or not all(page.resolution):
        return None
    mpp_x, mpp_y = (microns / pixels_per_unit for pixels_per_unit in page.resolution)
    return RecordedResolution(mpp_x, mpp_y, "TIFF tags", None, COARSEST_TAGGED_MPP)


def _ome_microns(pixels: dict[str, str], axis: str) -> float:
    unit = pixels.get(f"PhysicalSize{axis}Unit", "um")
    return float(pixels[f"PhysicalSize{axis}"]) * _MICRONS_PER_OME_UNIT.get(unit, float("nan"))

"""Scanner makers' formats, through OpenSlide."""

import configparser
import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide
import tifffile

from tira_engine.core.arrays import Pixels
from tira_engine.core.errors import SlideError
from tira_engine.slides.dicom import files_of_slide, is_dicom, require_true_colors
from tira_engine.slides.dicom_frames import jpeg_2000_frames
from tira_engine.slides.resolution import RecordedResolution
from tira_engine.slides.slide import WHITE, Box, Size, Slide, on_white, rescaled
from tira_engine.slides.tiff import TiffSlide
from tira_engine.slides.tiff_level import cut_short
from tira_engine.slides.unsupported import unsupported

# Up to the position of its directory.
_CZI_HEADER = struct.Struct("<84xq")


class VendorSlide(Slide):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = openslide.OpenSlide(path)
        self._properties = dict(self._handle.properties)
        self._downsamples = self._handle.level_downsamples
        self.levels = tuple(Size(*size) for size in self._handle.level_dimensions)
        self.recorded = _recorded_resolution(self._properties)
        self.pixel_aspect = self.recorded.aspect if self.recorded else 1.0
        self.bounds = _bounds(self._properties)
        self.icc_profile = self._handle.read_region((0, 0), 0, (0, 0)).info.get("icc_profile")

    def read(self, level: int, box: Box) -> Pixels:
        scale = self._downsamples[level]
        corner = (round(box.x * scale), round(box.y * scale))
        try:
            return self._read(self._handle, corner, level, box)
        except openslide.OpenSlideError:
            # One damaged tile disables a handle for good, in every thread. A private handle
            # tells whether this region is the damaged one.
            self._handle = openslide.OpenSlide(self.path)
        try:
            with openslide.OpenSlide(self.path) as private:
                return self._read(private, corner, level, box)
        except openslide.OpenSlideError as error:
            raise SlideError(f"Part of {self.path.name} is damaged ({error}).") from error

    @staticmethod
    def _read(handle: openslide.OpenSlide, corner: tuple[int, int], level: int, box: Box) -> Pixels:
        return on_white(handle.read_region(corner, level, (box.width, box.height)))

    def plain_color(self, level: int, box: Box) -> Pixels | None:
        if self.bounds is None:
            return None
        left, top, right, bottom = rescaled(self.bounds.edges, self.size, self.levels[level])
        is_beside = box.x >= right or box.x + box.width <= left
        return WHITE if is_beside or box.y >= bottom or box.y + box.height <= top else None

    def files(self) -> list[Path]:
        return vendor_files(self.path)

    def close(self) -> None:
        self._handle.close()


class AperioSlide(VendorSlide):
    """An SVS in JPEG 2000. OpenSlide knows its colors, but decodes damaged tiles in silence."""

    def __init__(self, path: Path) -> None:
        self._as_tiff = TiffSlide(path)
        try:
            super().__init__(path)
        except BaseException:
            self._as_tiff.close()
            raise
        # So that an SVS gets the same resolution, whichever reader its compression needs.
        self.recorded = self._as_tiff.recorded

    def read(self, level: int, box: Box) -> Pixels:
        self._as_tiff.require_sound(self.levels[level], box)
        return super().read(level, box)

    def close(self) -> None:
        self._as_tiff.close()
        super().close()


class DicomSlide(VendorSlide):
    """OpenSlide's reading of DICOM, with the checks of color and damage that it leaves out."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        try:
            require_true_colors(path)
            found = filter(None, map(jpeg_2000_frames, files_of_slide(path)))
            self._frames = {frames.size: frames for frames in found}
        except BaseException:
            self.close()
            raise

    def read(self, level: int, box: Box) -> Pixels:
        if frames := self._frames.get(self.levels[level]):
            frames.require_sound(box)
        return super().read(level, box)


def open_vendor_slide(path: Path, vendor: str) -> Slide:
    """Open a file with OpenSlide, and tell a damaged one from a variant that it cannot read."""
    try:
        return DicomSlide(path) if vendor == "dicom" else VendorSlide(path)
    except openslide.OpenSlideError as error:
        if _is_cut_short(path, vendor):
            raise cut_short(path) from error
        if vendor == "mirax":
            raise
        raise unsupported(path, f"this kind of {vendor} file ({error})") from error


def _is_cut_short(path: Path, vendor: str) -> bool:
    """Whether the file points to a place past its own end."""
    size = path.stat().st_size
    if vendor == "zeiss":
        with path.open("rb") as file:
            header = file.read(_CZI_HEADER.size)
        return len(header) < _CZI_HEADER.size or _CZI_HEADER.unpack(header)[0] >= size
    with suppress(tifffile.TiffFileError), tifffile.TiffFile(path) as tiff:
        ends = [np.add(page.dataoffsets, page.databytecounts).max() for page in tiff.pages]
        return not ends or max(ends) > size
    return False


def vendor_files(path: Path) -> list[Path]:
    """The file, and those beside it that hold its pixels."""
    found: list[Path] = []
    if is_dicom(path):
        found = files_of_slide(path)
    elif path.suffix.lower() == ".mrxs":
        found = list(path.with_suffix("").glob("*"))
    elif path.suffix.lower() in (".vms", ".vmu"):
        found = _hamamatsu_images(path)
    return sorted({path, *(file for file in found if file.is_file())})


def _hamamatsu_images(path: Path) -> list[Path]:
    index = configparser.ConfigParser(interpolation=None, strict=False)
    # A damaged index is refused when the slide is opened.
    with suppress(configparser.Error, UnicodeError):
        index.read(path, "utf-8")
    entries = (entry for section in index.values() for entry in section.items())
    return [path.parent / name for key, name in entries if key.startswith("imagefile")]


def _recorded_resolution(properties: Mapping[str, str]) -> RecordedResolution | None:
    if "openslide.mpp-x" not in properties:
        return None
    return RecordedResolution(
        mpp_x=float(properties["openslide.mpp-x"]),
        mpp_y=float(properties.get("openslide.mpp-y", properties["openslide.mpp-x"])),
        source=f"{properties['openslide.vendor']} metadata",
        objective_power=float(properties.get("openslide.objective-power", 0)) or None,
    )


def _bounds(properties: Mapping[str, str]) -> Box | None:
    bounds = [properties.get(f"openslide.bounds-{key}") for key in ("x", "y", "width", "height")]
    known = [int(value) for value in bounds if value is not None]
    return Box(*known) if len(known) == 4 else None

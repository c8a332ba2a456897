"""Scanner makers' formats, through OpenSlide."""

import configparser
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import openslide
import tifffile

from tira_engine.arrays import Pixels
from tira_engine.errors import SlideError
from tira_engine.slides.dicom import files_of_slide, is_dicom
from tira_engine.slides.resolution import RecordedResolution
from tira_engine.slides.slide import Box, Size, Slide, on_white
from tira_engine.slides.tiff_resolution import recorded_resolution


class VendorSlide(Slide):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = openslide.OpenSlide(path)
        self._properties = dict(self._handle.properties)
        self._downsamples = self._handle.level_downsamples
        self.levels = tuple(Size(*size) for size in self._handle.level_dimensions)
        self.recorded = _recorded_resolution(path, self._properties)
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

    def files(self) -> list[Path]:
        return vendor_files(self.path)

    def close(self) -> None:
        self._handle.close()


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


def _recorded_resolution(path: Path, properties: Mapping[str, str]) -> RecordedResolution | None:
    if properties.get("openslide.vendor") == "aperio":
        # One verdict on an SVS, whichever reader its compression needs.
        with tifffile.TiffFile(path) as tiff:
            return recorded_resolution(tiff, tiff.pages.first, 0)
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

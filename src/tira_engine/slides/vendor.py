"""Scanner makers' formats, through OpenSlide."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import openslide
import tifffile

from tira_engine.arrays import Pixels
from tira_engine.errors import SlideError
from tira_engine.slides.dicom import files_of_slide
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
        folder, path = self.path.parent, self.path
        companions: dict[str, Callable[[], Iterable[Path]]] = {
            "mirax": lambda: path.with_suffix("").iterdir(),
            "dicom": lambda: files_of_slide(path),
            "hamamatsu": lambda: (
                folder / name
                for key, name in self._properties.items()
                if key.startswith("hamamatsu.ImageFile")
            ),
        }
        found = companions.get(self._properties["openslide.vendor"], list)()
        return sorted({path, *(file for file in found if file.is_file())})

    def close(self) -> None:
        self._handle.close()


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

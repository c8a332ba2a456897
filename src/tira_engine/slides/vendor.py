"""Scanner makers' formats, through OpenSlide."""

from collections.abc import Mapping
from pathlib import Path

import openslide

from tira_engine.arrays import Pixels
from tira_engine.errors import SlideError
from tira_engine.slides.resolution import RecordedResolution
from tira_engine.slides.slide import Box, Size, Slide, on_white


class VendorSlide(Slide):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._handle = openslide.OpenSlide(path)
        self._properties = dict(self._handle.properties)
        self._downsamples = self._handle.level_downsamples
        self.levels = tuple(Size(*size) for size in self._handle.level_dimensions)
        self.recorded = _recorded_resolution(self._properties)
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
        companions = {
            "mirax": lambda: path.with_suffix("").iterdir(),
            "dicom": lambda: (file for file in folder.iterdir() if file.suffix == path.suffix),
            "hamamatsu": lambda: (
                folder / name
                for key, name in self._properties.items()
                if key.startswith("hamamatsu.ImageFile")
            ),
        }.get(self._properties["openslide.vendor"], list)
        return sorted({path, *(file for file in companions() if file.is_file())})

    def close(self) -> None:
        self._handle.close()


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

"""What a TIFF says of its pixels: in Aperio's, OME's or ImageJ's description, or in its tags."""

import re
from dataclasses import replace

import numpy as np
import tifffile

from tira_engine.slides.channels import Channel
from tira_engine.slides.ome import OmeImage, ome_images
from tira_engine.slides.resolution import COARSEST_TAGGED_MPP, RecordedResolution
from tira_engine.slides.slide import Size

_MICRONS_PER_TIFF_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1_000.0, 5: 1.0}
_MICRONS_PER_IMAGEJ_UNIT = {
    **dict.fromkeys(("um", "micron", "microns", r"\u00B5m", "\u00b5m"), 1.0),
    **{"nm": 1e-3, "mm": 1e3},
}


class TiffMetadata:
    """The metadata of the image that starts with `page`, and is number `series` in the file."""

    def __init__(self, page: tifffile.TiffPage, series: int = 0) -> None:
        self._page, self._imagej = page, page.parent.imagej_metadata or {}
        xml = page.parent.ome_metadata
        self._images = ome_images(xml) if xml else []
        # Series are numbered as images are, unless the file of an earlier image is missing.
        likely = [*self._images[series : series + 1], *self._images]
        size = Size(page.imagewidth, page.imagelength)
        self._ome: OmeImage | None = next((one for one in likely if one.size == size), None)

    def resolution(self) -> RecordedResolution | None:
        """The description's resolution, with the tags as a second opinion; or else the tags'."""
        ome, tagged = self._ome, self._tagged()
        described, power = (ome.recorded, ome.objective_power) if ome else self._aperio()
        if described is None:
            return tagged and replace(tagged, objective_power=power)
        return replace(described, objective_power=power, second_opinion=tagged)

    def pixel_aspect(self) -> float:
        """A pixel's width over its height. Tags without a unit still give that."""
        if recorded := self.resolution():
            return recorded.aspect
        across, down = self._page.resolution
        return down / across if across else 1.0

    def scenes(self) -> int:
        """The images of an OME-TIFF that are as fine as this one, and so no label or thumbnail."""
        if not (self._ome and self._ome.recorded):
            return 1
        return max(
            1, sum(one.is_here and one.recorded == self._ome.recorded for one in self._images)
        )

    def channels(self) -> tuple[Channel, ...]:
        if self._ome:
            return self._ome.channels
        # ImageJ keeps a table of colors for each channel, whose last entry is the brightest.
        tables = np.asarray(self._imagej.get("LUTs", []), np.uint8).reshape(-1, 3, 256)
        return tuple(Channel(color=int.from_bytes(table[:, -1].tobytes())) for table in tables)

    def bits(self) -> int:
        """How many bits of each sample are said to be used."""
        stated = [int(np.max(self._page.bitspersample)), self._ome and self._ome.bits]
        for tag in ("MaxSampleValue", "SMaxSampleValue"):
            stated.append(int(np.max(self._page.tags.valueof(tag, 0))).bit_length())
        return min(bits for bits in stated if bits)

    def _aperio(self) -> tuple[RecordedResolution | None, float | None]:
        fields = dict(re.findall(r"\|(MPP|AppMag) *= *(\d+(?:[.,]\d+)?)", self._page.description))
        numbers = {name: float(value.replace(",", ".")) for name, value in fields.items()}
        mpp = numbers.get("MPP")
        recorded = None if mpp is None else RecordedResolution(mpp, mpp, "aperio metadata")
        return recorded, numbers.get("AppMag")

    def _tagged(self) -> RecordedResolution | None:
        page = self._page
        microns = _MICRONS_PER_IMAGEJ_UNIT.get(
            self._imagej.get("unit", ""), _MICRONS_PER_TIFF_UNIT.get(page.resolutionunit)
        )
        if microns is None or "XResolution" not in page.tags or not all(page.resolution):
            return None
        mpp_x, mpp_y = (microns / pixels_per_unit for pixels_per_unit in page.resolution)
        return RecordedResolution(mpp_x, mpp_y, "TIFF tags", None, COARSEST_TAGGED_MPP)

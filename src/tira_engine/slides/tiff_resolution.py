"""What a TIFF says of its resolution: in Aperio's or OME's description, or in its tags."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import tifffile

from tira_engine.slides.resolution import COARSEST_TAGGED_MPP, RecordedResolution

_MICRONS_PER_TIFF_UNIT = {2: 25_400.0, 3: 10_000.0, 4: 1_000.0, 5: 1.0}
_MICRONS_PER_OME_UNIT = {"nm": 1e-3, "\u00b5m": 1.0, "\u03bcm": 1.0, "um": 1.0, "mm": 1e3, "m": 1e6}


def recorded_resolution(
    tiff: tifffile.TiffFile, page: tifffile.TiffPage, series: int
) -> RecordedResolution | None:
    """A description goes before the tags, which then serve as a second opinion."""
    tagged = _tagged(tiff, page)
    if tiff.ome_metadata:
        described, power = _ome(ElementTree.fromstring(tiff.ome_metadata), series)
    else:
        described, power = _aperio(page.description)
    if described is None:
        return tagged and replace(tagged, objective_power=power)
    return replace(described, objective_power=power, second_opinion=tagged)


def scene_count(tiff: tifffile.TiffFile, series: int) -> int:
    """The images of an OME-TIFF that are as fine as this one, and so no label or thumbnail."""
    if not tiff.ome_metadata:
        return 1
    images = ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Pixels")
    sizes = [pixels.get("PhysicalSizeX") for pixels in images]
    return sizes.count(sizes[series]) if sizes[series] else 1


def _aperio(description: str) -> tuple[RecordedResolution | None, float | None]:
    fields = dict(re.findall(r"\|(MPP|AppMag) *= *(\d+(?:[.,]\d+)?)", description))
    numbers = {name: float(value.replace(",", ".")) for name, value in fields.items()}
    mpp = numbers.get("MPP")
    recorded = None if mpp is None else RecordedResolution(mpp, mpp, "aperio metadata")
    return recorded, numbers.get("AppMag")


def _ome(root: ElementTree.Element, series: int) -> tuple[RecordedResolution | None, float | None]:
    powers = {one.get("NominalMagnification") for one in root.findall(".//{*}Objective")}
    power = float(powers.pop() or 0) if len(powers) == 1 else None
    pixels = root.findall(".//{*}Pixels")[series].attrib
    if "PhysicalSizeX" not in pixels or "PhysicalSizeY" not in pixels:
        return None, power
    mpp_x, mpp_y = (
        float(pixels[f"PhysicalSize{axis}"])
        * _MICRONS_PER_OME_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "um"), float("nan"))
        for axis in "XY"
    )
    return RecordedResolution(mpp_x, mpp_y, "OME metadata"), power


def _tagged(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> RecordedResolution | None:
    microns = _MICRONS_PER_TIFF_UNIT.get(page.resolutionunit)
    if tiff.imagej_metadata and tiff.imagej_metadata.get("unit") in ("um", "micron", r"\u00B5m"):
        microns = 1.0
    if microns is None or "XResolution" not in page.tags or not all(page.resolution):
        return None
    mpp_x, mpp_y = (microns / pixels_per_unit for pixels_per_unit in page.resolution)
    return RecordedResolution(mpp_x, mpp_y, "TIFF tags", None, COARSEST_TAGGED_MPP)

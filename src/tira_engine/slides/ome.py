"""What OME-XML says of its images. OME-TIFF holds it, and so does bioformats2raw's Zarr."""

from dataclasses import dataclass
from xml.etree import ElementTree

from tira_engine.slides.channels import Channel
from tira_engine.slides.resolution import RecordedResolution
from tira_engine.slides.slide import Size

_MICRONS_PER_UNIT = {
    **dict.fromkeys(("\u00b5m", "\u03bcm", "um"), 1.0),
    **{"pm": 1e-6, "\u00c5": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "in": 25_400.0},
}


@dataclass(frozen=True)
class OmeImage:
    """One image that OME-XML describes.

    `files` names the other files that hold its planes. `is_here` is whether this file has any.
    """

    size: Size
    recorded: RecordedResolution | None
    objective_power: float | None
    channels: tuple[Channel, ...]
    bits: int | None
    files: frozenset[str]
    is_here: bool


def ome_images(xml: str | bytes) -> list[OmeImage]:
    root = ElementTree.fromstring(xml)
    powers = {one.get("NominalMagnification") for one in root.findall(".//{*}Objective")}
    power = float(powers.pop() or 0) if len(powers) == 1 else None
    return [_image(pixels, power, root.get("UUID")) for pixels in root.findall(".//{*}Pixels")]


def _image(pixels: ElementTree.Element, power: float | None, own_uuid: str | None) -> OmeImage:
    uuids = pixels.findall("{*}TiffData/{*}UUID")
    others = [uuid for uuid in uuids if uuid.text != own_uuid]
    return OmeImage(
        size=Size(int(pixels.attrib["SizeX"]), int(pixels.attrib["SizeY"])),
        recorded=_resolution(pixels.attrib),
        objective_power=power,
        channels=tuple(_channel(one.attrib) for one in pixels.findall("{*}Channel")),
        bits=int(pixels.get("SignificantBits", 0)) or None,
        files=frozenset(uuid.get("FileName", "") for uuid in others),
        is_here=not others or len(others) < len(uuids),
    )


def _channel(attributes: dict[str, str]) -> Channel:
    # A color is RGBA, written as a signed 32-bit number.
    color = int(attributes.get("Color", -1)) >> 8 & 0xFFFFFF
    return Channel(attributes.get("Name", ""), color)


def _resolution(pixels: dict[str, str]) -> RecordedResolution | None:
    if "PhysicalSizeX" not in pixels or "PhysicalSizeY" not in pixels:
        return None
    mpp_x, mpp_y = (
        float(pixels[f"PhysicalSize{axis}"])
        * _MICRONS_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "um"), float("nan"))
        for axis in "XY"
    )
    return RecordedResolution(mpp_x, mpp_y, "OME metadata")

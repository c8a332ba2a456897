"""OME-Zarr up to version 0.5: one image, or the several that bioformats2raw writes."""

import itertools
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tira_engine.slides.channels import Channel, Encoding, rgb_order
from tira_engine.slides.ome import OmeImage, ome_images
from tira_engine.slides.resolution import RecordedResolution
from tira_engine.slides.segmented import SegmentedSlide
from tira_engine.slides.slide import WHITE
from tira_engine.slides.unsupported import unsupported
from tira_engine.slides.zarr_level import ZarrLevel

if TYPE_CHECKING:
    import zarr

# What the top of a Zarr holds: the first in version 3 of the format, the others in version 2.
METADATA_FILES = ("zarr.json", ".zattrs", ".zgroup", ".zarray")
_MICRONS_PER_UNIT = {
    **dict.fromkeys(("micrometer", "micrometre", "micron", "um", "\u00b5m"), 1.0),
    **{"angstrom": 1e-4, "nanometer": 1e-3, "millimeter": 1e3, "centimeter": 1e4, "meter": 1e6},
}
_SAVE_ONE_IMAGE = "Save the slide as one OME-Zarr image of version 0.4 or 0.5, or as OME-TIFF."


@dataclass(frozen=True)
class _Image:
    """One pyramid of a Zarr. `scale` is a pixel's width and height, in the file's own units."""

    levels: list[ZarrLevel]
    scale: tuple[float, float]
    recorded: RecordedResolution | None
    omero_channels: list[dict[str, Any]]

    @property
    def area_px(self) -> int:
        return self.levels[0].size.width_px * self.levels[0].size.height_px


class ZarrSlide(SegmentedSlide):
    def __init__(self, path: Path) -> None:
        self.path = path
        images = [_image(path, group) for group in _image_groups(path)]
        index = max(range(len(images)), key=lambda number: images[number].area_px)
        image, ome = images[index], _ome_image(path, index)
        base, (across, down) = image.levels[0], image.scale
        recorded = image.recorded or (ome.recorded if ome else None)
        power = ome.objective_power if ome else None
        self.recorded = recorded and replace(recorded, objective_power=power)
        self.pixel_aspect = recorded.aspect if recorded else across / down
        if image.recorded:
            self.scenes = sum(other.recorded == image.recorded for other in images)
        base.require_readable(path)
        encoding = _encoding(path, image, ome)
        # Zarr's usual fill is 0, where nothing was scanned. Any other is the color of the glass.
        fill = encoding.rgb(np.full((1, 1, base.channels), base.fill, base.dtype))[0, 0]
        super().__init__(image.levels, encoding, fill if base.fill else WHITE)

    def files(self) -> list[Path]:
        return zarr_files(self.path)


def is_zarr(path: Path) -> bool:
    return path.is_dir() and (
        path.suffix.lower() == ".zarr" or any((path / name).is_file() for name in METADATA_FILES)
    )


def zarr_files(folder: Path) -> list[Path]:
    """Every file of a Zarr, but for the hidden ones that operating systems add and remove."""
    found = filter(Path.is_file, folder.rglob("*"))
    return sorted(one for one in found if one.name in METADATA_FILES or one.name[0] != ".")


def _attributes(node: Any) -> dict[str, Any]:
    """A node's OME metadata, which version 0.5 keeps under 'ome' and earlier ones at the top."""
    return dict(node.attrs.get("ome", node.attrs))


def _image_groups(path: Path) -> list["zarr.Group"]:
    # zarr takes a while to import, and most users have no such slide.
    import zarr

    root: Any = zarr.open(zarr.storage.LocalStore(path, read_only=True), mode="r")
    attributes = _attributes(root)
    if "multiscales" in attributes:
        return [root]
    if "plate" in attributes or "bioformats2raw.layout" not in attributes:
        raise unsupported(path, "a Zarr that is no single OME-Zarr slide", _SAVE_ONE_IMAGE)
    listed = _attributes(root["OME"]).get("series") if "OME" in root else None
    numbered = itertools.takewhile(root.__contains__, map(str, itertools.count()))
    return [root[name] for name in listed or numbered]


def _image(path: Path, group: Any) -> _Image:
    attributes = _attributes(group)
    pyramid = attributes["multiscales"][0]
    if "coordinateSystems" in pyramid:
        raise unsupported(path, "OME-Zarr after version 0.5", _SAVE_ONE_IMAGE)
    # Before version 0.4, axes were bare names, or were always these five.
    axes = [a if isinstance(a, dict) else {"name": a} for a in pyramid.get("axes", "tczyx")]
    names = ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in axes]
    levels = [ZarrLevel(path, group[dataset["path"]], names) for dataset in pyramid["datasets"]]
    # The scale of the whole pyramid applies on top of each level's own.
    steps = [
        step["scale"]
        for holder in (pyramid["datasets"][0], pyramid)
        for step in holder.get("coordinateTransformations", ())
        if step["type"] == "scale"
    ]
    at = names.index("x"), names.index("y")
    across, down = (math.prod(step[axis] for step in steps) for axis in at)
    unit_x, unit_y = (_MICRONS_PER_UNIT.get(axes[axis].get("unit", "")) for axis in at)
    recorded = None
    if steps and unit_x and unit_y:
        recorded = RecordedResolution(across * unit_x, down * unit_y, "OME-Zarr metadata")
    return _Image(levels, (across, down), recorded, attributes.get("omero", {}).get("channels", []))


def _ome_image(path: Path, index: int) -> OmeImage | None:
    file = path / "OME" / "METADATA.ome.xml"
    images = ome_images(file.read_bytes()) if file.is_file() else []
    return images[index] if index < len(images) else None


def _encoding(path: Path, image: _Image, ome: OmeImage | None) -> Encoding:
    count, shown = image.levels[0].channels, image.omero_channels
    channels = tuple(
        Channel(one.get("label") or "", int(one.get("color", "0").lstrip("#"), 16) & 0xFFFFFF)
        for one in shown
    )
    # bioformats2raw makes up the colors that the scanner's own metadata lack, so those go first.
    if ome and len(ome.channels) == count and any(one.says_color for one in ome.channels):
        channels = ome.channels
    # A window is the camera's range only if all channels share it, and it ends as one does.
    windows = [one.get("window", {}) for one in shown]
    stated = [ome and ome.bits, 16]
    for end in ("max", "end"):
        tops = {window.get(end) for window in windows}
        stated += [bits for bits in range(8, 16) if tops == {2**bits - 1}]
    return Encoding(rgb_order(path, channels, count), min(bits for bits in stated if bits))

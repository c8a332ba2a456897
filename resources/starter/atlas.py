"""Turning the atlas's Deep Zoom pyramids into TIFF slides of about 1 um/px."""

import math
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from sources import AtlasSlide, Snapshot

from tira_engine.storage.files import writing

_COARSEST_MPP = 1.06
# How often each stored level is halved, counted from the first.
_HALVINGS = (0, 3, 5)


def write_slide(slide: AtlasSlide, clones: Path, path: Path) -> None:
    snapshot = Snapshot.of(f"pathologyatlas/{slide.case}", slide.commit, clones)
    skipped = int(math.log2(_COARSEST_MPP / slide.mpp))
    with writing(path) as draft, tifffile.TiffWriter(draft, bigtiff=True) as tiff:
        for halvings in _HALVINGS:
            px_per_cm = 1e4 / (slide.mpp * 2 ** (skipped + halvings))
            tiff.write(
                _read_level(snapshot, slide.dzi, skipped + halvings),
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 92},
                subfiletype=int(halvings > 0),
                resolution=(px_per_cm, px_per_cm),
                resolutionunit="centimeter",
                metadata=None,
            )


def _read_level(snapshot: Snapshot, dzi: str, halvings: int) -> np.ndarray:
    """The whole picture, `halvings` levels below the finest."""
    image = ElementTree.fromstring(next(snapshot.read([f"{dzi}.dzi"])))
    tile_px, overlap_px = int(image.get("TileSize")), int(image.get("Overlap"))
    size_px = [float(image.find("{*}Size").get(side)) for side in ("Height", "Width")]
    level = math.ceil(math.log2(max(size_px))) - halvings
    rgb = np.full([*(math.ceil(side / 2**halvings) for side in size_px), 3], 255, np.uint8)
    files = snapshot.files(f"{dzi}_files/{level}")
    for file, content in zip(files, snapshot.read(files), strict=True):
        col, row = map(int, Path(file).stem.split("_"))
        tile = imagecodecs.jpeg8_decode(content, outcolorspace="RGB")
        tile = tile[overlap_px * (row > 0) :, overlap_px * (col > 0) :]
        place = rgb[row * tile_px :, col * tile_px :][: len(tile), : tile.shape[1]]
        place[:] = tile[: len(place), : place.shape[1]]
    return rgb

"""Writing the starter's training images: a folder a patient for MSI, and class folders for tissue.

Every tissue example is a field of 224 px at 1 um/px, named `CASE@NAME.png`, so that whole cases
can be held out later.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sources import ATLAS, HERE, SOURCES, Snapshot

from tira_engine.slides.grid import Grid, read_tile
from tira_engine.slides.opening import open_slide

FIELD_PX = 224
# Published as 0.5 um/px, but their cells match those of slides at 256 um a tile.
TCGA_MPP = 1.14
_BARCODE = re.compile(r"TCGA-\w\w-\w{4}")
_KATHER_2016_CLASSES = {
    "01_TUMOR": "TUM",
    "02_STROMA": "STR+MUS",
    "04_LYMPHO": "LYM",
    "05_DEBRIS": "DEB+MUC",
    "06_MUCOSA": "NORM",
    "07_ADIPOSE": "ADI",
    "08_EMPTY": "BACK",
}
_EBHI_CLASSES = {
    "Adenocarcinoma": "TUM",
    "High-grade IN": "ADE",
    "Low-grade IN": "ADE",
    "Serrated adenoma": "ADE",
    "Polyp": "NORM",
    "Normal": "NORM",
}


@dataclass(frozen=True, eq=False)
class Example:
    source: str
    label: str
    case: str
    name: str
    rgb: np.ndarray


def write_patients(data: Path, clones: Path, out: Path) -> None:
    """Each listed patient's tumor tiles, from DATA and from the repositories."""
    for tile in (data / "tumor-tiles").glob("*/*"):
        (out / tile.parent.name).mkdir(parents=True, exist_ok=True)
        (out / tile.parent.name / tile.name).write_bytes(tile.read_bytes())
    for source in SOURCES["tcga"]:
        snapshot = Snapshot.of(source["repository"], source["commit"], clones)
        named = {file: _BARCODE.search(file) for file in snapshot.files(source["folder"])}
        files = [file for file, patient in named.items() if patient and (out / patient[0]).is_dir()]
        for file, content in zip(files, snapshot.read(files), strict=True):
            (out / named[file][0] / Path(file).name).write_bytes(content)


def write_tissue(data: Path, clones: Path, slides: Path, patients: Path, out: Path) -> None:
    """A folder for each source, with a folder for each class."""
    for examples in (_atlas(slides), _tcga(patients), _ebhi(clones), _kather(data)):
        for one in examples:
            folder = out / one.source / one.label
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(one.rgb).save(folder / f"{one.case}@{one.name}.png", compress_level=1)


def _field(file: Path | BytesIO, mpp: float) -> np.ndarray:
    """The middle of a larger image, or a smaller one mirrored until it fills the field."""
    with Image.open(file) as image:
        side_px = round(image.width * mpp)
        rgb = np.asarray(image.convert("RGB").resize((side_px, side_px)))
    start, missing = max(0, side_px - FIELD_PX) // 2, max(0, FIELD_PX - side_px)
    rgb = rgb[start : start + FIELD_PX, start : start + FIELD_PX]
    return np.pad(rgb, [(0, missing), (0, missing), (0, 0)], "symmetric")


def _atlas(slides: Path) -> Iterator[Example]:
    """The labels count fields of 224 um from each slide's corner."""
    labels = pd.read_csv(HERE / "atlas-fields-model-labelled.csv")
    for listed in ATLAS:
        with open_slide(slides / f"{listed.name}.tiff") as slide:
            grid = Grid.over(slide.size, slide.recorded.mpp_x, FIELD_PX / 2)
            for _, col, row, label in labels[labels["slide"] == listed.name].to_numpy():
                rgb = read_tile(slide, grid, 2 * np.array([row, col]), FIELD_PX, across=2)
                yield Example("atlas", label, listed.case, f"{listed.name}_{col}_{row}", rgb)


def _tcga(patients: Path) -> Iterator[Example]:
    for name, label in pd.read_csv(HERE / "tcga-tiles-model-labelled.csv").to_numpy():
        patient = _BARCODE.search(name)[0]
        rgb = _field(patients / patient / name, TCGA_MPP)
        yield Example("tcga", label, patient, Path(name).stem, rgb)


def _ebhi(clones: Path) -> Iterator[Example]:
    source = SOURCES["ebhi"]
    snapshot = Snapshot.of(source["repository"], source["commit"], clones)
    for theirs, label in _EBHI_CLASSES.items():
        files = snapshot.files(f"{source['folder']}/{theirs}/image")
        for file, content in zip(files, snapshot.read(files), strict=True):
            stem = Path(file).stem
            case = stem.split("-")[0].upper()
            yield Example("ebhi", label, case, f"{theirs}_{stem}", _field(BytesIO(content), 1.0))


def _kather(data: Path) -> Iterator[Example]:
    """The two NCT sets do not say which slide a tile is from, so each tile is its own case."""
    for source in ("crc7k", "nct100k"):
        for file in sorted((data / "tissue-tiles" / source).glob("*/*")):
            yield Example(source, file.parent.name, file.stem, "tile", _field(file, 0.5))
    for theirs, label in _KATHER_2016_CLASSES.items():
        for file in sorted((data / "tissue-tiles" / "kather2016" / theirs).iterdir()):
            slide = file.stem.split("_")[1]
            yield Example("kather2016", label, slide, file.stem, _field(file, 0.495))

"""Rebuild the starter model with the `tira` commands. About 20 minutes on two cores.

    python resources/starter/build.py DATA WORK

DATA holds `slides/`, `tissue-tiles/`, `tumor-tiles/` and `tumor-tiles.csv`; see
docs/starter-model.md. The model is written to WORK/starter. A step whose output is already in WORK
is skipped.
"""

import shutil
import subprocess
import sys
from pathlib import Path

# The tumor tiles span about 256 um, against the 112 um of a slide's tiles.
TUMOR_TILE_ZOOM = 256 / 112
KATHER_2016_CLASSES = {
    "01_TUMOR": "TUM",
    "02_STROMA": "STR",
    "04_LYMPHO": "LYM",
    "05_DEBRIS": "DEB",
    "06_MUCOSA": "NORM",
    "07_ADIPOSE": "ADI",
    "08_EMPTY": "BACK",
}
DESCRIPTION = (
    "A small starter model for colorectal cancer only, on a general-purpose encoder. It is not "
    "the paper's model. It was tested on tumor tiles, not on whole slides."
)
TRAINING = (
    *("--reference", "READ", "--pool", "TUM", "--bag-size", "5", "--standardize"),
    *("--epochs", "100", "--patience", "0", "--bags-per-step", "16", "--weight-decay", "0.03"),
)


def tira(*arguments: object, out: Path) -> None:
    if not out.exists():
        command = [Path(sys.executable).with_name("tira"), *arguments, "--out", out]
        subprocess.run([str(part) for part in command], check=True)


def tissue_sources(data: Path, work: Path) -> list[Path]:
    """Folders of class folders, with the CRC-VAL-HE-7K tiles first."""
    tiles = data / "tissue-tiles"
    renamed, tumor = work / "kather2016", work / "tcga" / "TUM"
    for theirs, ours in KATHER_2016_CLASSES.items():
        (renamed / ours).mkdir(parents=True, exist_ok=True)
        for tile in (tiles / "kather2016" / theirs).iterdir():
            shutil.copyfile(tile, renamed / ours / tile.name)
    tumor.mkdir(parents=True, exist_ok=True)
    for patient in sorted((data / "tumor-tiles").iterdir())[::2]:
        tile = min(patient.iterdir())
        shutil.copyfile(tile, tumor / tile.name)
    return [tiles / "crc7k", tiles / "nct100k", tiles / "model-labelled", renamed, tumor.parent]


def train(data: Path, work: Path, out: Path, *extra: str) -> None:
    inputs = ("--labels", data / "tumor-tiles.csv", "--tissue", work / "tissue")
    windows = ("--unlabelled", work / "slides")
    tira("train", work / "tumor", *inputs, *windows, *TRAINING, *extra, out=out)


def build(data: Path, work: Path) -> None:
    views = ("--augment", 16, "--zoom", TUMOR_TILE_ZOOM)
    tira("embed", data / "tumor-tiles", "--tile-folders", *views, out=work / "tumor")
    tira("embed", *sorted((data / "slides").glob("*.tiff")), out=work / "slides")
    sources = tissue_sources(data, work)
    tira("train-tissue", *sources, "--mpp", 0.5, "--augment", 7, out=work / "tissue")
    train(data, work, work / "starter", "--description", DESCRIPTION)


if __name__ == "__main__":
    build(Path(sys.argv[1]), Path(sys.argv[2]))

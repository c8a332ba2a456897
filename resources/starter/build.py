"""Rebuild the starter model with the `tira` commands. About 45 minutes on two cores with AVX2.

    python resources/starter/build.py DATA WORK

sources.toml lists the repositories that are cloned into WORK/clones, about 7 GB. DATA holds
`tissue-tiles/`, `tumor-tiles/` and `tumor-tiles.csv`; see docs/starter-model.md. The model is
written to WORK/starter-2. A step that is finished in WORK is not done again.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from atlas import write_slide
from sources import ATLAS
from tiles import TCGA_MPP, write_patients, write_tissue

from tira_engine.models.card import STARTER_NAME

VIEWS = 2
# A slide without carcinoma or adenoma gives this many tiles, as examples of what is not tumor.
NOT_TUMOR_TILES = 1200
# The tumor tiles have no positions, so stage 1 learns the spatial descriptors on these.
WINDOW_SLIDES = ("mucinous-adenocarcinoma-colon", "carcinogenesis")
# Five tile images of four tiles each.
BAG_TILES = 20
DESCRIPTION = (
    "A small starter model for colorectal cancer only, on a general-purpose encoder. It is not "
    "the paper's model. Its scores were tested on tumor tiles, not on whole slides. On held-out "
    "slides, its check for tumor refused 22 of 23 benign ones, and 6 of 11 with tumor."
)
# No direction is suppressed. READ, the paper's reference, has hardly any MSI-H patients, so the
# direction that sets it apart is largely MSI itself.
TRAINING = (
    *("--organ", "colorectal", "--reference", "none", "--pool", "TUM", "--pool", "MUC"),
    *("--bag-size", BAG_TILES, "--standardize", "--steady", 5, "--epochs", 30, "--patience", 0),
    *("--bags-per-step", 16, "--learning-rate", 0.0003, "--weight-decay", 0.1),
    *("--sensitivity", 0.8),
)


def tira(*arguments: object) -> None:
    command = [Path(sys.executable).with_name("tira"), *arguments]
    subprocess.run([str(part) for part in command], check=True)


def once(out: Path, write: Callable[[Path], object]) -> Path:
    """Write a folder under another name, so that a half-written one is not taken for finished."""
    if not out.exists():
        write(draft := out.with_name(f"{out.name}.unfinished"))
        draft.rename(out)
    return out


def slide_file(work: Path, name: str) -> Path:
    return work / "atlas" / f"{name}.tiff"


def tissue_sources(work: Path) -> list[Path]:
    return sorted((work / "tiles").iterdir())


def write_images(data: Path, work: Path) -> None:
    for slide in ATLAS:
        if not (path := slide_file(work, slide.name)).exists():
            write_slide(slide, work / "clones", path)
    patients = once(work / "patients", partial(write_patients, data, work / "clones"))
    once(work / "tiles", partial(write_tissue, data, work / "clones", work / "atlas", patients))


def embed(work: Path) -> None:
    """`tira embed` itself skips what is finished."""
    folders = ("--tile-folders", "--mpp", TCGA_MPP, "--augment", VIEWS)
    tira("embed", work / "patients", *folders, "--out", work / "patient-features")
    slides = [slide_file(work, slide.name) for slide in ATLAS if not slide.has_tumor]
    out = work / "tiles" / "without-tumor" / "NOT-TUM"
    tira("embed", *slides, "--max-tiles", NOT_TUMOR_TILES, "--out", out)
    slides = [slide_file(work, slide.name) for slide in ATLAS if slide.name in WINDOW_SLIDES]
    tira("embed", *slides, "--out", work / "windows")


def train(data: Path, work: Path, out: Path, *extra: object) -> None:
    inputs = ("--labels", data / "tumor-tiles.csv", "--tissue", work / "tissue")
    inputs += ("--unlabelled", work / "windows")
    if not out.exists():
        tira("train", work / "patient-features", *inputs, *TRAINING, *extra, "--out", out)


def build(data: Path, work: Path) -> None:
    write_images(data, work)
    embed(work)
    if not (work / "tissue").exists():
        options = ("--mpp", 1, "--augment", VIEWS, "--out", work / "tissue")
        tira("train-tissue", *tissue_sources(work), *options)
    train(data, work, work / STARTER_NAME, "--description", DESCRIPTION)


if __name__ == "__main__":
    build(Path(sys.argv[1]), Path(sys.argv[2]))

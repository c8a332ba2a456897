"""How well tumor is found, on slides and fields that the classifier did not see."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from build import slide_file, tira
from held_out import (
    FOLDS,
    Choice,
    cases_of,
    classifier_without,
    fold_classifier,
    fold_of,
    in_fold,
    in_sources,
    split,
)
from sklearn.metrics import balanced_accuracy_score
from sources import ATLAS

from tira_engine import EmbedOptions, load_model, read_bag, score_bag
from tira_engine.bags.subset import restrict
from tira_engine.core.tissue import DEFAULT_TISSUES
from tira_engine.models.card import STARTER_NAME
from tira_engine.models.folder import TissueModel

# Kather's three sets share their archives, and so are held out together.
LABORATORIES = {"ebhi": ("ebhi",), "tcga": ("tcga",), "nct": ("crc7k", "nct100k", "kather2016")}
SAMPLES = [EmbedOptions(max_tiles=tiles, seed=n) for tiles in (128, 512) for n in range(5)]


def slides(_: Path, work: Path) -> None:
    """Each atlas slide, judged with the classifier of the fold that holds out its case."""
    files = [slide_file(work, slide.name) for slide in ATLAS]
    tira("embed", *files, "--out", work / "slide-features")
    starter = load_model(work / STARTER_NAME)
    print("| Slide | Kind | Organ | mm2 | Tumor tiles | Result | Tumor, mm2 | Samples scored |")
    for slide in ATLAS:
        bag = read_bag(work / "slide-features" / f"{slide.name}.h5")
        model = replace(starter, tissue=fold_classifier(work, fold_of(slide.case)))
        result = score_bag(bag, model)
        samples = sum(bool(score_bag(restrict(bag, one), model).scores) for one in SAMPLES)
        said = result.reason or result.scores["msi"].no_call or "carcinoma"
        print(
            f"| {slide.name} | {slide.kind} | {slide.organ} | "
            f"{bag.tiling.count * bag.recipe.tile_mm2:.0f} | "
            f"{result.descriptors.get('tumor_abundance', np.nan):.0%} | {said} | "
            f"{result.tumor_mm2:.1f} | {samples} of {len(SAMPLES)} |",
            flush=True,
        )


def _tiles(work: Path, tissue: TissueModel, choice: Choice) -> Iterator[pd.DataFrame]:
    for source, bag in split(work, choice, held_out=True):
        if bag.tiling.files:
            yield pd.DataFrame(
                {
                    "source": source,
                    "label": bag.name,
                    "case": cases_of(bag),
                    "file": bag.tiling.files,
                    "found": tissue.classifier.probabilities(bag.features).argmax(axis=1),
                    "adenoma": tissue.classifier.adenoma_chances(bag.features),
                }
            )


def _report(tiles: pd.DataFrame) -> None:
    tiles = tiles.assign(is_tumor=tiles["found"] == DEFAULT_TISSUES.index("TUM"))
    shown = tiles[tiles["label"].isin(["TUM", "ADE", "NORM"])]
    figures = {"tiles": ("is_tumor", "size"), "called_tumor": ("is_tumor", "mean")}
    print(shown.groupby(["source", "label"]).agg(**figures).round(3))
    # A mirrored tile fills its field, and its first quarter is the tile as a user would give it.
    if len(nine := tiles[tiles["source"] == "crc7k"].drop_duplicates("file")):
        accuracy = balanced_accuracy_score(nine["label"].map(DEFAULT_TISSUES.index), nine["found"])
        print(f"Balanced accuracy on {len(nine)} CRC-VAL-HE-7K tiles: {accuracy:.2f}")
    tumors = shown[shown["is_tumor"] & (shown["label"] != "NORM")]
    by_case = tumors.groupby(["source", "label", "case"])["adenoma"].agg(lambda a: (a > 0.5).mean())
    print("Cases in which over three quarters of the tumor is called adenoma:")
    print((by_case > 0.75).groupby(["source", "label"]).agg(["sum", "size"]), flush=True)


def fields(_: Path, work: Path) -> None:
    print("Whole cases held out")
    folds = [_tiles(work, fold_classifier(work, n), in_fold(n)) for n in range(FOLDS)]
    _report(pd.concat(frame for fold in folds for frame in fold))
    for name, sources in LABORATORIES.items():
        print(f"\nWithout any tile of {name}")
        tissue = classifier_without(work, name, in_sources(*sources))
        _report(pd.concat(_tiles(work, tissue, in_sources(*sources))))

"""Tissue classifiers that have not seen a case, or a laboratory."""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from build import VIEWS, tissue_sources
from sources import ATLAS

from tira_engine import Augmentation, Bag, EmbedOptions, load_tissue_model, save_tissue_model
from tira_engine.bags.subset import take
from tira_engine.encoders.lookup import find_encoder
from tira_engine.encoders.registry import DEFAULT_ENCODER
from tira_engine.models.folder import TissueModel
from tira_engine.training.examples import Examples, folder_bags
from tira_engine.training.tissue import fit_tissue

FOLDS = 5
_CASE_OF_SLIDE = {slide.name: slide.case for slide in ATLAS}
# Dealt out kind by kind, so that each fold holds out its share of the few tumors.
_ATLAS_FOLDS = {case: n % FOLDS for n, case in enumerate(dict.fromkeys(_CASE_OF_SLIDE.values()))}
# Given a source and the case of each of its tiles, which tiles are held out.
Choice = Callable[[str, np.ndarray], np.ndarray]


def fold_of(case: str) -> int:
    return _ATLAS_FOLDS.get(case, zlib.crc32(case.encode()) % FOLDS)


def in_fold(fold: int) -> Choice:
    return lambda _, cases: np.array([fold_of(case) == fold for case in cases])


def in_sources(*names: str) -> Choice:
    return lambda source, cases: np.full(len(cases), source in names)


def cases_of(bag: Bag) -> np.ndarray:
    if bag.tiling.slide:
        return np.full(bag.tiling.count, _CASE_OF_SLIDE[Path(bag.tiling.slide.path).stem])
    return np.array([name.partition("@")[0] for name in bag.tiling.files])


@cache
def examples(work: Path) -> list[tuple[str, Bag]]:
    """Each source's bags, as `tira train-tissue` left them in the cache."""
    spec, options = (
        find_encoder(DEFAULT_ENCODER),
        EmbedOptions(mpp=1.0, augmentation=Augmentation(VIEWS)),
    )
    folders = [folder for source in tissue_sources(work) for folder in sorted(source.iterdir())]
    return [(one.parent.name, bag) for one in folders for bag in folder_bags(one, spec, options)]


def split(work: Path, choice: Choice, *, held_out: bool) -> list[tuple[str, Bag]]:
    """The examples that are held out, or those that are not."""
    parts = []
    for source, bag in examples(work):
        if len(rows := np.flatnonzero(choice(source, cases_of(bag)) == held_out)):
            parts.append((source, take(bag, rows, len(rows))))
    return parts


def classifier_without(work: Path, name: str, choice: Choice) -> TissueModel:
    """Trained as the starter's is, but with no probe of scale. It is kept in WORK/held-out."""
    if not (folder := work / "held-out" / name).exists():
        bags = tuple(bag for _, bag in split(work, choice, held_out=False))
        save_tissue_model(fit_tissue(Examples(bags)), folder)
    return load_tissue_model(folder)


def fold_classifier(work: Path, fold: int) -> TissueModel:
    return classifier_without(work, f"fold-{fold + 1}", in_fold(fold))

"""Measure the starter model: the figures of docs/starter-model.md. About 15 minutes on two cores.

    python resources/starter/evaluate.py DATA WORK

WORK is the folder that build.py wrote. No patient or tile is scored by a network that saw it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from build import TUMOR_TILE_ZOOM, tissue_sources, train
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

from tira_engine import Augmentation, EmbedOptions, load_model, read_bag, read_labels
from tira_engine.bags.options import open_encoder
from tira_engine.bags.subset import take
from tira_engine.encoders.augment import restain
from tira_engine.encoders.lookup import find_encoder
from tira_engine.encoders.registry import DEFAULT_ENCODER
from tira_engine.evaluation.metrics import auroc
from tira_engine.progress import quiet
from tira_engine.tissue import CODES, TUM
from tira_engine.training.tissue import Examples, embed_examples, fit_tissue

DRAWS, BAG_TILES = 50, 5
STAIN_SHIFTS = {
    "hematoxylin +25%, eosin -20%": (1.25, 0.8, 1),
    "hematoxylin -20%, eosin +25%": (0.8, 1.25, 1),
    "both -25%": (0.75, 0.75, 0.75),
}


def tissue_accuracy(data: Path, work: Path) -> None:
    options = EmbedOptions(mpp=0.5, augmentation=Augmentation(7))
    bags = embed_examples(tissue_sources(data, work), DEFAULT_ENCODER, options).bags
    held, others = bags[: len(CODES)], bags[len(CODES) :]

    def classes(training, tested):
        classifier = fit_tissue(Examples((*others, *training))).classifier
        found = [classifier.probabilities(bag.features).argmax(axis=1) for bag in tested]
        return [
            (CODES.index(b.name), one)
            for b, rows in zip(tested, found, strict=True)
            for one in rows
        ]

    def part(fold, inside):
        rows = [np.flatnonzero((np.arange(b.tiling.count) % 5 == fold) == inside) for b in held]
        return [take(bag, chosen, len(chosen)) for bag, chosen in zip(held, rows, strict=True)]

    crossed = [pair for fold in range(5) for pair in classes(part(fold, False), part(fold, True))]
    for name, pairs in (("five-fold", crossed), ("no 7K tile in training", classes([], held))):
        print(
            f"Tissue balanced accuracy, {name}: {balanced_accuracy_score(*np.transpose(pairs)):.2f}"
        )


class HeldOut:
    """Scores features with the fold that did not see their patient."""

    def __init__(self, folder: Path) -> None:
        self.model = load_model(folder)
        self.folds = pd.read_csv(folder / "out_of_fold.csv").set_index("patient")["fold"] - 1

    def __call__(self, patient: str, features: np.ndarray) -> np.ndarray:
        is_tumor = self.model.tissue.classifier.probabilities(features).argmax(axis=1) == TUM
        tiles = torch.from_numpy(features[is_tumor] if is_tumor.any() else features)
        network = self.model.folds[self.folds[patient]]
        return network(self.model.adapter(tiles)[None]).logits[0].sigmoid().numpy()


def over_draws(folder: Path, work: Path, labels) -> None:
    score, rng = HeldOut(folder), np.random.default_rng(0)
    bags = {name: read_bag(work / "tumor" / f"{name}.h5").features for name in score.folds.index}
    scores = np.array(
        [[score(p, rng.permutation(f)[:BAG_TILES]) for p, f in bags.items()] for _ in range(DRAWS)]
    )
    for column, task in enumerate(("msi", "tmb")):
        truth = np.array([labels.patient_of(name).label(task) for name in bags], float)
        known = ~np.isnan(truth)
        values = [auroc(truth[known] == 1, draw[known, column]) for draw in scores]
        print(f"{folder.name}: {score.model.card.performance(task)}")
        print(f"  over {DRAWS} draws: {np.mean(values):.2f} (sd {np.std(values):.2f})")


def quarters(rgb: np.ndarray) -> list[np.ndarray]:
    """Four fields of 112 um from one tumor tile, at the scale of a slide's tiles."""
    side = 224 / TUMOR_TILE_ZOOM
    corners = [(x, y) for x in (112 - side, 112) for y in (112 - side, 112)]
    image = Image.fromarray(rgb)
    return [
        np.asarray(image.resize((224, 224), box=(x, y, x + side, y + side))) for x, y in corners
    ]


def scale_and_stain(data: Path, work: Path, labels) -> None:
    score = HeldOut(work / "starter")
    encoder = open_encoder(find_encoder(DEFAULT_ENCODER), EmbedOptions(), quiet)
    files = {p: sorted((data / "tumor-tiles" / p).iterdir())[:BAG_TILES] for p in score.folds.index}
    tiles = {name: [np.asarray(Image.open(file)) for file in files[name]] for name in files}
    truth = np.array([labels.patient_of(name).msi for name in tiles])

    def msi(change) -> np.ndarray:
        changed = ([part for rgb in tiles[name] for part in change(rgb)] for name in tiles)
        features = (np.stack(list(encoder.encode(bag))) for bag in changed)
        return np.array([score(name, rows)[0] for name, rows in zip(tiles, features, strict=True)])

    plain, threshold = msi(lambda rgb: [rgb]), score.model.card.tasks["msi"].threshold
    for name, scores in (("as they are", plain), ("cut to 112 um fields", msi(quarters))):
        print(
            f"First {BAG_TILES} tiles, {name}: AUROC {auroc(truth, scores):.2f}, sensitivity "
            f"{np.mean(scores[truth] >= threshold):.2f}, specificity "
            f"{np.mean(scores[~truth] < threshold):.2f}"
        )
    for name, amounts in STAIN_SHIFTS.items():
        moved = np.abs(msi(lambda rgb, a=amounts: [restain(rgb, np.array(a))]) - plain)
        print(f"{name}: scores move by {moved.mean():.3f}; {np.mean(moved < 0.1):.0%} by under 0.1")


def main(data: Path, work: Path) -> None:
    labels = read_labels(data / "tumor-tiles.csv")
    train(data, work, work / "by-hospital", "--split-by", "hospital")
    for name in ("starter", "by-hospital"):
        over_draws(work / name, work, labels)
    scale_and_stain(data, work, labels)
    tissue_accuracy(data, work)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

"""How well the starter's scores tell MSI and TMB, and how little they move with the scan."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from build import BAG_TILES, slide_file, train
from held_out import cases_of, examples
from PIL import Image, ImageFilter
from scipy.special import logit

from napari_tira.demo.synthetic import write_slide
from tira_engine import load_model, predict, read_bag, read_labels, score_bag
from tira_engine.bags.subset import take
from tira_engine.encoders.augment import restain
from tira_engine.evaluation.metrics import auroc
from tira_engine.models.card import STARTER_NAME
from tira_engine.models.records import records_file
from tira_engine.slides.opening import open_slide
from tira_engine.slides.slide import Box
from tira_engine.training.store import pooled_views, seeded_draw

DRAWS = 50
# Squares of tumor, 1.3 mm a side, in the pixels of the slides at 1 um/px.
SQUARES = {
    "mucinous carcinoma": ("mucinous-adenocarcinoma-colon", Box(6048, 6944, 1344, 1344)),
    "villous adenoma": ("mucinous-adenocarcinoma-colon", Box(4256, 5152, 1344, 1344)),
    "nodal metastasis": ("venous-invasion", Box(4032, 8960, 1344, 1344)),
}


def _lit(rgb: np.ndarray, gains: tuple[float, ...] = (1, 1, 1), gamma: float = 1) -> np.ndarray:
    return np.rint(255 * (rgb / 255 * gains).clip(max=1) ** gamma).astype(np.uint8)


CHANGES = {
    "turned by 90 degrees": np.rot90,
    "mirrored": np.fliplr,
    "blurred by 0.5 um": lambda rgb: Image.fromarray(rgb).filter(ImageFilter.GaussianBlur(0.5)),
    "warm cast": lambda rgb: _lit(rgb, (1.04, 0.98, 0.88)),
    "cool cast": lambda rgb: _lit(rgb, (0.9, 0.98, 1.04)),
    "gamma 0.8": lambda rgb: _lit(rgb, gamma=0.8),
    "gamma 1.25": lambda rgb: _lit(rgb, gamma=1.25),
    "hematoxylin +25%, eosin -20%": lambda rgb: restain(rgb, np.array([1.25, 0.8, 1])),
    "hematoxylin -20%, eosin +25%": lambda rgb: restain(rgb, np.array([0.8, 1.25, 1])),
}


def _held_out_scores(folder: Path, work: Path) -> dict[str, np.ndarray]:
    """Each patient's (DRAWS + 1, 2) scores from the fold that did not see them.

    The last row is of all their tiles, which is nearer to a slide but gives away the bag's size.
    """
    model, found = load_model(folder), {}
    for patient, fold in pd.read_csv(records_file(folder))[["patient", "fold"]].to_numpy():
        bag = read_bag(work / "patient-features" / f"{patient}.h5")
        pooled = pooled_views([bag], model.tissue, model.card.pooled_tissue)
        adapter, network = model.adapters[fold - 1], model.folds[fold - 1]
        tiles = adapter(torch.from_numpy(pooled.views[0]))
        rows = np.stack([seeded_draw(pooled.fields, BAG_TILES, n, patient) for n in range(DRAWS)])
        logits = torch.cat([network(tiles[rows]).logits, network(tiles[None]).logits])
        found[patient] = logits.sigmoid().numpy()
    return found


def scores(data: Path, work: Path) -> None:
    labels = read_labels(data / "tumor-tiles.csv")
    train(data, work, work / "by-hospital", "--split-by", "hospital")
    for name in (STARTER_NAME, "by-hospital"):
        card, found = load_model(work / name).card, _held_out_scores(work / name, work)
        for column, task in enumerate(card.outputs):
            known = [p for p in found if labels.patient_of(p).label(task) is not None]
            truth = np.array([labels.patient_of(p).label(task) for p in known])
            values = np.stack([found[p][:, column] for p in known], axis=1)
            areas = [auroc(truth, draw) for draw in values[:-1]]
            print(f"{name}: {card.performance(task)}")
            print(f"  over {DRAWS} draws: {np.mean(areas):.3f} (sd {np.std(areas):.3f})")
            is_above = values >= card.tasks[task].threshold
            for bags, calls in (("those draws", is_above[:-1]), ("all tiles", is_above[-1:])):
                print(
                    f"  at {card.tasks[task].threshold:.2f}, on {bags}: sensitivity "
                    f"{calls[:, truth].mean():.2f}, specificity {1 - calls[:, ~truth].mean():.2f}"
                )


def other_laboratory(_: Path, work: Path) -> None:
    """How many of EBHI-Seg's carcinomas, which have no MSI label, lie above the threshold."""
    model = load_model(work / STARTER_NAME)
    (bag,) = (bag for source, bag in examples(work) if (source, bag.name) == ("ebhi", "TUM"))
    cases = cases_of(bag)
    parts = (np.flatnonzero(cases == case) for case in np.unique(cases))
    bags = [take(bag, rows, len(rows)) for rows in parts if len(rows) >= BAG_TILES]
    found = [score_bag(one, model, min_tumor_mm2=0).scores["msi"] for one in bags]
    print(f"{sum(one.probability >= one.threshold for one in found)} of {len(found)} cases")


def steadiness(_: Path, work: Path) -> None:
    """How far each change of the pixels moves the MSI logit, through the whole of `predict`."""
    model, moves = load_model(work / STARTER_NAME), {}

    def msi_logit(rgb: np.ndarray) -> float:
        write_slide(np.ascontiguousarray(rgb), path := work / "square.tiff", mpp=1.0)
        return logit(predict(path, model, min_tumor_mm2=0).scores["msi"].probability)

    for square, (slide_name, box) in SQUARES.items():
        with open_slide(slide_file(work, slide_name)) as slide:
            rgb = slide.read(0, box)
        plain = msi_logit(rgb)
        moves[square] = {how: msi_logit(change(rgb)) - plain for how, change in CHANGES.items()}
    print(pd.DataFrame(moves).round(2).to_string())

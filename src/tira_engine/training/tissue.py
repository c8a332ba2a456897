"""Training the tissue classifier on labelled examples."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tira_engine.bags.bag import Bag
from tira_engine.bags.options import EmbedOptions
from tira_engine.core.devices import seeded
from tira_engine.core.progress import OnProgress, quiet, track
from tira_engine.core.tissue import DEFAULT_TISSUES, TissueSet
from tira_engine.encoders.registry import DEFAULT_ENCODER
from tira_engine.models.folder import TissueModel
from tira_engine.models.mil import masked_bce
from tira_engine.models.tissue_card import TissueCard
from tira_engine.models.tissue_classifier import TissueClassifier
from tira_engine.models.weights import finished
from tira_engine.training.examples import ADENOMA, Examples, classes_of, embed_examples
from tira_engine.training.magnification import fit_probe

FOCUS_CONFIDENCE = 0.65
# Real slides measure 0.8 to 1.3. With a resolution that is wrong by a factor of 2, 0.5 or 1.7.
_BELIEVABLE_SHRINK = (0.68, 1.55)
_BATCH = 256
_MIN_STEPS, _EPOCHS = 1500, 3
# How often a label is drawn, against 1 for a plain class. Telling tumor from mucosa is the hardest
# question, and the one on which a score depends.
_LABEL_WEIGHTS = {"TUM": 3.0, ADENOMA: 3.0, "NORM": 3.0, "NOT-TUM": 2.0}
_VAGUE_WEIGHT = 0.4
_STEADINESS = 3.0
_NEVER_LOGIT = -1e4
_SMOOTHING = 0.05
_STRANGENESS_MARGIN = 1.25
_FAMILIARITY_TILES = 50_000


def train_tissue(
    sources: Sequence[Path | str] | Path | str,
    encoder: str = DEFAULT_ENCODER,
    options: EmbedOptions | None = None,
    on_progress: OnProgress = quiet,
    *,
    tissues: TissueSet = DEFAULT_TISSUES,
) -> TissueModel:
    """Train a tissue classifier. `save_tissue_model` stores it.

    Args:
        sources: Folders or zips that hold a folder of tile images or feature files for each class,
            named by its code. TUM, LYM and STR are required.
        encoder: The name of the encoder whose features it is to classify.
        options: How to embed the images, and the seed.
        on_progress: Called with the stage and the step, as the work goes on.
        tissues: Its classes. One that has no folder is never predicted.

    Raises:
        TiraError: If a folder's name is no class, or a required class has no folder.
    """
    options = options or EmbedOptions()
    paths = [Path(sources)] if isinstance(sources, Path | str) else list(map(Path, sources))
    examples = embed_examples(paths, encoder, options, tissues, on_progress)
    return fit_tissue(examples, options.seed, on_progress)


def fit_tissue(examples: Examples, seed: int = 42, on_progress: OnProgress = quiet) -> TissueModel:
    """Fit the classifier, and its measures of how unfamiliar a tile is and at what scale."""
    bags, tissues = examples.bags, examples.tissues
    rows, tells_adenoma = _Rows.of(bags, tissues), {ADENOMA, "TUM"} <= {bag.name for bag in bags}
    tiles = {
        code: sum(bag.tiling.count for bag in bags if classes_of(bag.name, tissues) == {code})
        for code in tissues.codes
    }
    with seeded(seed):
        classifier = TissueClassifier(
            rows.features.shape[1], len(tissues), tells_adenoma=tells_adenoma
        )
        drawn = torch.multinomial(rows.chances, _FAMILIARITY_TILES, replacement=True)
        sample = rows.features[drawn]
        classifier.center, classifier.scale = sample.mean(0), sample.std(0).clamp(min=1e-6)
        _optimize(classifier, rows, _steadying(classifier, bags, sample), on_progress)
    # A class that no folder names by itself has no examples to be learnt from.
    absent = [tissues.index(code) for code, count in tiles.items() if not count]
    classifier.layers.get_parameter("3.bias").data[absent] = _NEVER_LOGIT
    _fit_familiarity(classifier, sample)
    if examples.mosaics is not None:
        fit_probe(classifier, *examples.mosaics, rows.features[drawn[rows.is_original[drawn]]])
    finished(classifier)
    limit = _STRANGENESS_MARGIN * float(np.percentile(classifier.strangeness(sample.numpy()), 99))
    card = TissueCard(
        classes=tissues.classes,
        tiles=tiles,
        max_strangeness=limit,
        believable_shrink=_BELIEVABLE_SHRINK,
        focus_confidence=FOCUS_CONFIDENCE,
        tells_adenoma=tells_adenoma,
    )
    return TissueModel(bags[0].recipe, card, classifier)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Every tile and view as one of N rows, with its chance of being drawn.

    `allowed` is (N, classes): the classes that it may have. `adenoma` is 1 for adenoma, 0 for other
    tumor and NaN for the rest.
    """

    features: Tensor
    allowed: Tensor
    adenoma: Tensor
    chances: Tensor
    is_original: Tensor

    @classmethod
    def of(cls, bags: Sequence[Bag], tissues: TissueSet) -> "_Rows":
        parts = [[bag.features, *(() if bag.views is None else bag.views)] for bag in bags]
        sizes = torch.tensor([len(part) * len(part[0]) for part in parts])
        classes = [classes_of(bag.name, tissues) for bag in bags]
        by_bag = (
            torch.tensor([[code in codes for code in tissues.codes] for codes in classes]),
            torch.tensor([{ADENOMA: 1, "TUM": 0}.get(bag.name, math.nan) for bag in bags]),
            torch.tensor(_drawing_shares(bags, tissues)) / sizes,
        )
        features = torch.from_numpy(np.concatenate([rows for part in parts for rows in part]))
        is_original = torch.cat(
            [torch.arange(len(part) * len(part[0])) < len(part[0]) for part in parts]
        )
        allowed, adenoma, chances = (values.repeat_interleave(sizes, 0) for values in by_bag)
        return cls(features, allowed, adenoma, chances, is_original)


def _drawing_shares(bags: Sequence[Bag], tissues: TissueSet) -> list[float]:
    """How often each bag is drawn from.

    Bags of one label share its weight by the square root of their sizes, so that the largest
    laboratory does not define the class.
    """
    totals: dict[str, float] = defaultdict(float)
    for bag in bags:
        totals[bag.name] += math.sqrt(bag.tiling.count)
    usual = {
        label: 1 if len(classes_of(label, tissues)) == 1 else _VAGUE_WEIGHT for label in totals
    }
    weights = usual | _LABEL_WEIGHTS
    return [weights[bag.name] * math.sqrt(bag.tiling.count) / totals[bag.name] for bag in bags]


def _steadying(classifier: TissueClassifier, bags: Sequence[Bag], sample: Tensor) -> Tensor:
    """A (D, D) map that damps the directions in which a tile and its views differ.

    The classifier is trained on mapped features, so it relies on what stain and focus do not alter.
    """
    moves = [bag.views[0] - bag.features for bag in bags if bag.views is not None]
    if not moves:
        return torch.eye(sample.shape[1])
    scaled = torch.from_numpy(np.concatenate(moves)) / classifier.scale
    variances, axes = torch.linalg.eigh(scaled.T @ scaled / len(scaled) / 2)
    damping: Tensor = axes * (1 + _STEADINESS * variances.clamp(min=0)).rsqrt() @ axes.T
    return damping / (classifier.standardized(sample[: _BATCH * 16]) @ damping).std()


def _optimize(
    classifier: TissueClassifier, rows: _Rows, steadying: Tensor, on_progress: OnProgress
) -> None:
    steps = max(_MIN_STEPS, _EPOCHS * len(rows.features) // _BATCH)
    batches = torch.multinomial(rows.chances, steps * _BATCH, replacement=True).split(_BATCH)
    steadied = torch.cat(
        [classifier.standardized(part) @ steadying for part in rows.features.split(16 * _BATCH)]
    )
    # The noise keeps a few dozen tiles of a class from being learnt by heart. It is drawn from a
    # store, since making it anew would take as long as the rest of a step.
    noise = torch.randn(32 * _BATCH, steadied.shape[1])
    optimizer = torch.optim.AdamW(classifier.parameters(), lr=1e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for batch in track(batches, "Training the tissue classifier", on_progress):
        optimizer.zero_grad()
        noisy = steadied[batch] + noise[torch.randint(len(noise), (_BATCH,))]
        _loss(classifier, noisy, rows.allowed[batch], rows.adenoma[batch]).backward()
        optimizer.step()
        schedule.step()
    # The map is linear, so it is folded into the first layer, and scoring needs no extra step.
    first = classifier.layers.get_parameter("0.weight")
    first.data = first.data @ steadying


def _loss(classifier: TissueClassifier, inputs: Tensor, allowed: Tensor, adenoma: Tensor) -> Tensor:
    """Cross-entropy of the classes that each tile may have, and of adenoma against other tumor."""
    hidden = classifier.layers[:-1](inputs)
    logs = classifier.layers[-1](hidden).log_softmax(1)
    right = logs.masked_fill(~allowed, _NEVER_LOGIT).logsumexp(1)
    loss: Tensor = -((1 - _SMOOTHING) * right + _SMOOTHING * logs.mean(1)).mean()
    if classifier.adenoma is None:
        return loss
    return loss + masked_bce(classifier.adenoma(hidden), adenoma[:, None])


def _fit_familiarity(classifier: TissueClassifier, sample: Tensor) -> None:
    """Probabilistic PCA: the main axes of the training tiles, and one spread for all the rest."""
    z = classifier.standardized(sample).double()
    variances, axes = torch.linalg.eigh(z.T @ z / len(z))
    kept = classifier.axes.shape[1]
    classifier.axes = axes[:, -kept:].float().contiguous()
    spreads = torch.cat([variances[-kept:], variances[:-kept].mean()[None]])
    classifier.spreads = spreads.clamp(min=1e-4).sqrt().float()

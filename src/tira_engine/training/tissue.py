"""Training the tissue classifier on folders of tile images, one folder a class."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tira_engine.arrays import Floats, Ints
from tira_engine.bags.bag import Bag
from tira_engine.bags.from_tiles import AnyPath, embed_tile_images, tile_images, visible_in
from tira_engine.bags.options import EmbedOptions
from tira_engine.devices import seeded
from tira_engine.encoders.lookup import find_encoder
from tira_engine.encoders.registry import DEFAULT_ENCODER
from tira_engine.errors import TiraError
from tira_engine.models.card import TissueCard
from tira_engine.models.folder import TissueModel, finished
from tira_engine.models.tissue_classifier import TissueClassifier
from tira_engine.progress import OnProgress, Progress, quiet, track
from tira_engine.tissue import CODES, LYM, STR, TUM
from tira_engine.training.magnification import embed_mosaics, fit_probe

_BATCH = 256
_MIN_STEPS, _EPOCHS = 1500, 10
_NEVER_LOGIT = -1e4
_STRANGENESS_MARGIN = 1.25
_FAMILIARITY_TILES = 50_000


@dataclass(frozen=True, eq=False)
class Examples:
    """A bag for each class of each source, named by its class; and the probe's `mosaics`."""

    bags: tuple[Bag, ...]
    mosaics: tuple[Floats, Floats] | None = None


def train_tissue(
    sources: Sequence[Path],
    encoder: str = DEFAULT_ENCODER,
    options: EmbedOptions | None = None,
    on_progress: OnProgress = quiet,
) -> TissueModel:
    """A classifier from folders or zips that hold one folder of tile images for each class."""
    options = options or EmbedOptions()
    return fit_tissue(
        embed_examples(sources, encoder, options, on_progress), options.seed, on_progress
    )


def embed_examples(
    sources: Sequence[Path], encoder: str, options: EmbedOptions, on_progress: OnProgress = quiet
) -> Examples:
    spec = find_encoder(encoder, options.tile_um, options.encoder_dir, on_progress)
    with ExitStack() as stack:
        folders = [found for path in sources for found in _class_folders(_root(path, stack), path)]
        _require_classes({code for code, _ in folders})
        bags = tuple(
            embed_tile_images(files, code, spec, options, _named(code, on_progress))
            for code, files in folders
        )
        groups = [files[: options.max_tiles] for code, files in folders if code != "BACK"]
        return Examples(bags, embed_mosaics(groups, spec, options, on_progress))


def _named(code: str, on_progress: OnProgress) -> OnProgress:
    return lambda step: on_progress(Progress(f"{code}: {step.stage}", step.done, step.total))


def _root(path: Path, stack: ExitStack) -> AnyPath:
    if path.is_dir():
        return path
    if not zipfile.is_zipfile(path):
        raise TiraError(f"{path} is neither a folder nor a complete zip file.")
    return zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))


def _class_folders(root: AnyPath, source: Path) -> Iterator[tuple[str, list[AnyPath]]]:
    folders = [entry for entry in visible_in(root) if entry.is_dir()]
    # The public zips wrap their class folders in one more.
    if len(folders) == 1 and folders[0].name.upper() not in CODES:
        folders = [entry for entry in visible_in(folders[0]) if entry.is_dir()] or folders
    unknown = [folder.name for folder in folders if folder.name.upper() not in CODES]
    if unknown or not folders:
        found = f"It has {', '.join(unknown[:9])}." if unknown else "It has none."
        raise TiraError(f"{source} must hold folders named {', '.join(CODES)}. {found}")
    for folder in folders:
        yield folder.name.upper(), tile_images(folder)


def _require_classes(codes: set[str]) -> None:
    if missing := [CODES[index] for index in (LYM, STR, TUM) if CODES[index] not in codes]:
        raise TiraError(f"The descriptors need tiles of {', '.join(missing)}. Add such a folder.")


def fit_tissue(examples: Examples, seed: int = 42, on_progress: OnProgress = quiet) -> TissueModel:
    """Fit the MLP, drawing every class equally often."""
    bags = examples.bags
    rows = [_with_views(bag) for bag in bags]
    sizes = [len(part) for part in rows]
    features = torch.from_numpy(np.concatenate(rows))
    classes = np.repeat([CODES.index(bag.name) for bag in bags], sizes)
    chance = _drawing_chances(classes, sizes)
    with seeded(seed):
        classifier = TissueClassifier(features.shape[1])
        classifier.center, classifier.scale = features.mean(0), features.std(0).clamp(min=1e-6)
        _optimize(classifier, features, torch.from_numpy(classes), chance, on_progress)
        sample = features[torch.multinomial(chance, _FAMILIARITY_TILES, replacement=True)]
    absent = [index for index in range(len(CODES)) if index not in classes]
    classifier.layers.get_parameter("3.bias").data[absent] = _NEVER_LOGIT
    _fit_familiarity(classifier, sample)
    if examples.mosaics is not None:
        fit_probe(classifier, *examples.mosaics)
    finished(classifier)
    limit = _STRANGENESS_MARGIN * float(np.percentile(classifier.strangeness(sample.numpy()), 99))
    counts = {code: sum(b.tiling.count for b in bags if b.name == code) for code in CODES}
    card = TissueCard.model_validate({"tiles": counts, "max_strangeness": limit})
    return TissueModel(bags[0].recipe, card, classifier)


def _with_views(bag: Bag) -> Floats:
    return bag.features if bag.views is None else np.concatenate([bag.features, *bag.views])


def _drawing_chances(classes: Ints, sizes: list[int]) -> Tensor:
    """Within a class, every source is drawn equally often, so that no laboratory defines it."""
    chance = 1 / np.repeat(sizes, sizes)
    return torch.from_numpy(chance / np.bincount(classes, chance)[classes])


def _optimize(
    classifier: TissueClassifier,
    features: Tensor,
    classes: Tensor,
    chance: Tensor,
    on_progress: OnProgress,
) -> None:
    steps = max(_MIN_STEPS, _EPOCHS * len(features) // _BATCH)
    batches = torch.multinomial(chance, steps * _BATCH, replacement=True).split(_BATCH)
    optimizer = torch.optim.AdamW(classifier.parameters(), lr=1e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for batch in track(batches, "Training the tissue classifier", on_progress):
        # The noise keeps a few dozen tiles of a class from being learnt by heart.
        noisy = features[batch] + classifier.scale * torch.randn(_BATCH, features.shape[1])
        optimizer.zero_grad()
        nn.functional.cross_entropy(
            classifier(noisy), classes[batch], label_smoothing=0.05
        ).backward()
        optimizer.step()
        schedule.step()


def _fit_familiarity(classifier: TissueClassifier, sample: Tensor) -> None:
    """Probabilistic PCA: the main axes of the training tiles, and one spread for all the rest."""
    z = classifier.standardized(sample).double()
    variances, axes = torch.linalg.eigh(z.T @ z / len(z))
    kept = classifier.axes.shape[1]
    classifier.axes = axes[:, -kept:].float().contiguous()
    spreads = torch.cat([variances[-kept:], variances[:-kept].mean()[None]])
    classifier.spreads = spreads.clamp(min=1e-4).sqrt().float()

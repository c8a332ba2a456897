"""Stage 1: the suppression direction, and the projector under topology supervision (Eq. 1 to 7)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from tira_engine.core.arrays import Floats
from tira_engine.core.devices import seeded
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, quiet, track
from tira_engine.models.adapter import Adapter
from tira_engine.models.weights import finished
from tira_engine.training.curves import Epoch, with_kept
from tira_engine.training.settings import TrainSettings
from tira_engine.training.steadying import Variation, fit_steadying

BANDWIDTHS = (0.5, 1.0, 5.0, 10.0, 25.0, 50.0)


class Subset(IntEnum):
    """The paper's two sides of the suppressed direction, and windows that are on neither."""

    CANCER = 0
    REFERENCE = 1
    UNLABELLED = 2


@dataclass(frozen=True, eq=False)
class Sample:
    """A patient or a window: the mean and mean square of its tiles' features, and its targets."""

    mean: Floats
    mean_square: Floats
    tiles: int
    targets: Floats
    subset: Subset = Subset.CANCER


def _over_tiles(samples: Sequence[Sample], squares: bool = False) -> Floats:
    values = [sample.mean_square if squares else sample.mean for sample in samples]
    return np.asarray(np.average(values, axis=0, weights=[sample.tiles for sample in samples]))


def suppression_direction(samples: Sequence[Sample]) -> Floats:
    """Eq. 1, from means over all tiles, not over patients. Zero if either side is empty."""
    cancer, reference = (
        [sample for sample in samples if sample.subset == subset]
        for subset in (Subset.CANCER, Subset.REFERENCE)
    )
    if not (reference and cancer):
        return np.zeros_like(samples[0].mean)
    difference = _over_tiles(cancer) - _over_tiles(reference)
    return np.asarray(difference / (np.linalg.norm(difference) or 1))


def mmd(a: Tensor, b: Tensor) -> Tensor:
    """Eq. 5 and 6: the biased squared MMD, under a sum of RBF kernels."""

    def mean_kernel(x: Tensor, y: Tensor) -> Tensor:
        squared = (x[:, None] - y[None]).square().sum(-1)
        return torch.stack([torch.exp(-squared / beta) for beta in BANDWIDTHS]).sum(0).mean()

    return mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b)


def topology_loss(predicted: Tensor, targets: Tensor) -> Tensor:
    """Eq. 4: squared errors summed over the targets that are not NaN, averaged over samples."""
    return ((predicted - targets.nan_to_num()).square() * ~targets.isnan()).sum(-1).mean()


def stage1_loss(
    adapter: Adapter, means: Tensor, targets: Tensor, subsets: Tensor, settings: TrainSettings
) -> Tensor:
    """Eq. 7 on one batch. The projector sees the mean residual, not the mean of projected tiles."""
    biology = adapter.projector(adapter.residual(means))
    weight = "topology" not in settings.without
    loss = weight * topology_loss(adapter.topology_head(biology), targets)
    cancer, reference = biology[subsets == Subset.CANCER], biology[subsets == Subset.REFERENCE]
    if len(cancer) and len(reference) and "mmd" not in settings.without:
        loss = loss + settings.mmd_weight * mmd(cancer, reference)
    return loss


def fit_adapter(
    samples: Sequence[Sample],
    settings: TrainSettings,
    on_progress: OnProgress = quiet,
    variation: Variation | None = None,
    held_out: Sequence[Sample] = (),
) -> tuple[Adapter, list[Epoch]]:
    """Fit all that is frozen before stage 2, and give it with the projector's learning curve.

    No task's label is used. The `held_out` samples only give the curve its validation loss.
    """
    curve = []
    with seeded(settings.seed):
        adapter = Adapter(len(samples[0].mean), len(samples[0].targets), steady=bool(variation))
        if settings.suppresses:
            adapter.direction = _tensor(suppression_direction(samples))
        if settings.standardize:
            patients = [sample for sample in samples if sample.subset != Subset.UNLABELLED]
            mean = _over_tiles(patients)
            adapter.center = adapter.residual(_tensor(mean))
            variance = _tensor(_over_tiles(patients, squares=True) - mean**2)
            adapter.scale = variance.clamp(min=1e-12).sqrt()
        if variation:
            fit_steadying(adapter, variation, settings.steady)
        if adapter.has_projector:
            _fit_target_scale(adapter, samples)
            curve = _fit_projector(adapter, samples, held_out, settings, on_progress)
    return finished(adapter), curve


def _fit_projector(
    adapter: Adapter,
    samples: Sequence[Sample],
    held_out: Sequence[Sample],
    settings: TrainSettings,
    on_progress: OnProgress,
) -> list[Epoch]:
    means, targets, subsets = _stacked(adapter, samples)
    validation = _stacked(adapter, held_out) if held_out else None
    optimizer = torch.optim.Adam(
        adapter.parameters(),
        lr=settings.stage1_learning_rate,
        weight_decay=settings.stage1_weight_decay,
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.stage1_epochs)
    curve = []
    for _ in track(range(settings.stage1_epochs), "Stage 1", on_progress):
        total, validation_loss = 0.0, math.nan
        adapter.train()
        for batch in torch.randperm(len(samples)).split(settings.stage1_batch):
            optimizer.zero_grad()
            loss = stage1_loss(adapter, means[batch], targets[batch], subsets[batch], settings)
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        schedule.step()
        if validation:
            # Without dropout this draws no random number, so it cannot change the training.
            with torch.no_grad():
                validation_loss = stage1_loss(adapter.eval(), *validation, settings).item()
        curve.append(Epoch(total / len(samples), validation_loss))
    return with_kept(curve, len(curve) - 1)


def _fit_target_scale(adapter: Adapter, samples: Sequence[Sample]) -> None:
    targets = _tensor(np.stack([sample.targets for sample in samples]))
    if targets.isnan().all():
        text = "No training patient has a value for any stage 1 target."
        raise TiraError(Note("no_stage1_targets", text))
    adapter.target_mean = targets.nanmean(0).nan_to_num()
    sd = (targets - adapter.target_mean).square().nanmean(0).sqrt().nan_to_num()
    adapter.target_sd = torch.where(sd > 1e-8, sd, 1.0)


def _stacked(adapter: Adapter, samples: Sequence[Sample]) -> tuple[Tensor, Tensor, Tensor]:
    """The samples' mean features, standardized targets and subsets, a row for each."""
    targets = _tensor(np.stack([sample.targets for sample in samples]))
    return (
        _tensor(np.stack([sample.mean for sample in samples])),
        (targets - adapter.target_mean) / adapter.target_sd,
        torch.tensor([sample.subset for sample in samples]),
    )


def _tensor(values: Floats) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)

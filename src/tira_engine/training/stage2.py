"""Stage 2: splitting patients into folds, and fitting one fold's network."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from torch import Tensor

from tira_engine.cohorts.labels import Patient
from tira_engine.core.arrays import Floats, Ints
from tira_engine.core.devices import best_device, has_fast_bf16, working_on
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, Progress
from tira_engine.core.tasks import task_named
from tira_engine.evaluation.metrics import auroc
from tira_engine.models.mil import MilNetwork, masked_bce
from tira_engine.models.weights import finished
from tira_engine.training.checks import by_class, truth_of
from tira_engine.training.curves import Epoch, with_kept
from tira_engine.training.settings import TrainSettings
from tira_engine.training.store import BagStore

# On smaller bags, converting the weights takes longer than bfloat16 saves.
_MIXED_FROM_TILES = 512
_VALIDATION_SHARE = 0.2


def assign_folds(patients: Sequence[Patient], settings: TrainSettings) -> Ints:
    """The fold that holds out each patient. Each has a like share of the main task's positives."""
    truth, positive = (
        truth_of(patients, settings.main_task),
        task_named(settings.main_task).positive,
    )
    positives, others = int(truth.sum()), int((~truth).sum())
    if min(positives, others) < settings.folds:
        text = (
            f"{settings.folds} folds need at least {settings.folds} {positive} patients and as "
            f"many others, but there are {positives} and {others}."
        )
        raise TiraError(Note("too_few_patients", text, positives=positives, others=others))
    hospitals = None
    if settings.split_by == "hospital":
        hospitals = [patient.hospital for patient in patients]
        if None in hospitals or len(set(hospitals)) < settings.folds:
            text = (
                f"Holding out hospitals needs at least {settings.folds} of them, and one for every "
                "patient. Add a 'hospital' column to the label table."
            )
            raise TiraError(Note("too_few_hospitals", text, folds=settings.folds))
    splitter = (StratifiedGroupKFold if hospitals else StratifiedKFold)(
        settings.folds, shuffle=True, random_state=settings.seed
    )
    folds = np.empty(len(patients), np.int64)
    for fold, (_, held_out) in enumerate(splitter.split(truth, truth, hospitals)):
        if not len(held_out) or np.ptp(np.delete(truth, held_out).astype(int)) == 0:
            text = (
                f"The hospitals cannot be split into {settings.folds} folds that each hold some "
                f"out and leave both {positive} and other patients to train on. Use fewer folds, "
                "or add hospitals."
            )
            raise TiraError(Note("too_few_hospitals", text, folds=settings.folds))
        folds[held_out] = fold
    return folds


def training_and_validation(
    training: Sequence[Patient], held_out: Sequence[Patient], settings: TrainSettings
) -> tuple[Sequence[Patient], Sequence[Patient]]:
    """The patients that a fold learns from, and those who pick its epoch, if any do.

    The best of many epochs looks better than it is on the patients who picked it, even on pure
    noise. So a share of each class of the training folds picks it, and not the held-out patients.
    """
    if not settings.patience:
        return training, ()
    if settings.protocol == "paper":
        return training, held_out
    classes = by_class(training, settings.main_task)
    if min(map(len, classes)) < 2:
        return training, ()
    rng = np.random.default_rng(settings.seed)
    validation = [
        members[row]
        for members in classes
        for row in rng.permutation(len(members))[: math.ceil(_VALIDATION_SHARE * len(members))]
    ]
    chosen = {patient.id for patient in validation}
    return [patient for patient in training if patient.id not in chosen], validation


def fit_fold(
    network: MilNetwork,
    store: BagStore,
    training: Sequence[Patient],
    validation: Sequence[Patient],
    settings: TrainSettings,
    stage: str,
    on_progress: OnProgress,
) -> tuple[MilNetwork, list[Epoch]]:
    """Train one fold's network, and give it with its learning curve.

    The epoch with the best validation AUROC on the main task is kept, for all tasks. If
    `validation` lacks either class there is no AUROC, and the last epoch is kept.
    """
    device = best_device()
    with working_on(device):
        best, curve = _best_epoch(
            network.to(device), store, training, validation, settings, stage, on_progress
        )
        return finished(best), curve


def _best_epoch(
    network: MilNetwork,
    store: BagStore,
    training: Sequence[Patient],
    validation: Sequence[Patient],
    settings: TrainSettings,
    stage: str,
    on_progress: OnProgress,
) -> tuple[MilNetwork, list[Epoch]]:
    optimizer = torch.optim.Adam(
        network.parameters(),
        lr=settings.learning_rate,
        weight_decay=settings.weight_decay,
        fused=True,
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, settings.epochs)
    truth = truth_of(validation, settings.main_task)
    stops_early = truth.any() and not truth.all()
    best, best_epoch, best_merit = network, settings.epochs - 1, (-1.0, 0.0)
    curve = []
    for epoch in range(settings.epochs):
        on_progress(Progress(stage, epoch, settings.epochs))
        loss = _train_epoch(network.train(), optimizer, store, training, settings)
        schedule.step()
        if not stops_early:
            curve.append(Epoch(loss))
            continue
        logits = _logits(network, store, validation, settings.precision)
        scores = np.asarray(logits.sigmoid())[:, 0]
        # A few patients often give equal AUROCs, and the first such epoch has hardly learnt. So
        # the Brier score breaks ties.
        brier = float(np.mean((scores - truth) ** 2)) if settings.protocol == "strict" else 0.0
        if (merit := (auroc(truth, scores), -brier)) > best_merit:
            best, best_epoch, best_merit = copy.deepcopy(network), epoch, merit
        validation_loss = masked_bce(logits, _labels(validation, settings.tasks).double())
        curve.append(Epoch(loss, float(validation_loss), merit[0]))
        if epoch - best_epoch >= settings.patience:
            break
    return best, with_kept(curve, best_epoch)


def _train_epoch(
    network: MilNetwork,
    optimizer: torch.optim.Optimizer,
    store: BagStore,
    patients: Sequence[Patient],
    settings: TrainSettings,
) -> float:
    """One pass over the patients. Gives their mean loss."""
    device, total = next(network.parameters()).device, 0.0
    for step in torch.randperm(len(patients)).split(settings.bags_per_step):
        chosen = [patients[index] for index in step.tolist()]
        optimizer.zero_grad()
        # Bags of one size go through together; others add their gradients one at a time.
        for group in [chosen] if settings.bag_size else [[patient] for patient in chosen]:
            bags = [store.for_training(patient.id) for patient in group]
            tiles = torch.stack(bags) if len(bags) > 1 else bags[0][None]
            with _on_device(tiles, device, settings.precision) as moved:
                loss = network.loss(moved, _labels(group, settings.tasks).to(device))
            total += loss.item() * len(group)
            if not math.isfinite(total):
                text = "Training diverged. Lower the learning rate, or standardize the features."
                raise TiraError(Note("training_diverged", text))
            (loss * len(group) / len(chosen)).backward()
        optimizer.step()
    return total / len(patients)


@contextmanager
def _on_device(tiles: Tensor, device: torch.device, precision: str) -> Iterator[Tensor]:
    """The tiles, in a block that multiplies in bfloat16 where that is faster. Weights stay fp32."""
    if precision == "auto" and tiles.shape[1] >= _MIXED_FROM_TILES and has_fast_bf16(device):
        with torch.autocast(device.type, torch.bfloat16):
            yield tiles.to(device).bfloat16()
    else:
        yield tiles.to(device).float()


def _labels(patients: Sequence[Patient], tasks: Sequence[str]) -> Tensor:
    """(patients, tasks): 1 or 0, and NaN where the label is unknown."""
    rows = [[patient.label(task) for task in tasks] for patient in patients]
    return torch.from_numpy(np.array(rows, np.float32))


@torch.no_grad()
def _logits(
    network: MilNetwork, store: BagStore, patients: Sequence[Patient], precision: str
) -> Tensor:
    device = next(network.eval().parameters()).device
    logits = []
    for patient in patients:
        with _on_device(store.for_scoring(patient.id)[None], device, precision) as tiles:
            logits.append(network(tiles).logits[0].float())
    return torch.stack(logits).cpu().double()


def score_patients(network: MilNetwork, store: BagStore, patients: Sequence[Patient]) -> Floats:
    """(patients, tasks) probabilities, computed in full precision."""
    return np.asarray(_logits(network, store, patients, "exact").sigmoid())

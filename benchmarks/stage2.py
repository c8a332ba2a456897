"""Stage 2, five folds, on bags of 8,000 x 1536, against a plain loop over the paper's equations.

Both run the same epochs and validate after each. The plain loop's cost is the same for every
epoch, so it runs one and is multiplied. Ours pays once for passing the bags through the projector.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import seconds
from torch import nn

from tira_engine import TrainSettings
from tira_engine.cohorts.labels import Patient
from tira_engine.core.devices import best_device
from tira_engine.core.progress import quiet
from tira_engine.core.tasks import DEFAULT_TASKS
from tira_engine.models.adapter import Adapter
from tira_engine.models.tira import TiraNetwork
from tira_engine.training.stage2 import assign_folds, fit_fold, score_patients
from tira_engine.training.store import BagStore, PooledTiles

# The fewest that the paper's patience of 15 allows.
_EPOCHS = 16
_PATIENTS = [
    Patient(str(number), dict.fromkeys(DEFAULT_TASKS, number % 2 == 0)) for number in range(10)
]


def plain_epoch(bags: dict, adapter: Adapter, training: list, validation: list) -> None:
    device = best_device()
    net, adapter = TiraNetwork(1536, 2).to(device), adapter.to(device)
    optimizer = torch.optim.Adam(net.parameters(), 1e-4, weight_decay=1e-4)

    def logits(patient: Patient) -> torch.Tensor:
        f = torch.from_numpy(bags[patient]).to(device)
        with torch.no_grad():
            r = f - (f @ adapter.direction)[:, None] * adapter.direction
            q = adapter.projector(r)
        m, b = net.morphology(r), net.biology(q)
        alpha = net.score(net.attention(torch.cat([m, b], 1)).tanh()).softmax(0)
        return net.head((alpha * m).sum(0))

    for patient in training:
        optimizer.zero_grad()
        wanted = torch.full((2,), float(patient.label("msi")), device=device)
        nn.functional.binary_cross_entropy_with_logits(logits(patient), wanted).backward()
        optimizer.step()
    with torch.no_grad():
        for patient in validation:
            logits(patient).cpu()


def ours(bags: dict, adapter: Adapter, splits: list, settings: TrainSettings) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = BagStore(Path(folder), adapter, settings)
        for patient, features in bags.items():
            store.add(patient.id, PooledTiles(features[None], np.arange(len(features))))
        for training, validation in splits:
            network, _ = fit_fold(
                TiraNetwork(1536, 2), store, training, validation, settings, "", quiet
            )
            score_patients(network, store, validation)


def main(slides: Path, work: Path) -> None:
    rng, settings = np.random.default_rng(0), TrainSettings(epochs=_EPOCHS, tasks=DEFAULT_TASKS)
    bags = {patient: rng.standard_normal((8000, 1536), np.float32) for patient in _PATIENTS}
    adapter, folds = Adapter(1536, 12).requires_grad_(False), assign_folds(_PATIENTS, settings)
    listed = np.array(_PATIENTS)
    splits = [(list(listed[folds != fold]), list(listed[folds == fold])) for fold in range(5)]
    ours_s = seconds(lambda: ours(bags, adapter, splits, settings))
    plain_s = _EPOCHS * seconds(lambda: [plain_epoch(bags, adapter, *split) for split in splits])
    print(f"{plain_s / ours_s:.1f} times: {ours_s:.0f} s against {plain_s:.0f} s")

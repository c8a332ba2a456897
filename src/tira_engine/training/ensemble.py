"""Training a fold ensemble from feature files, through both stages, into a model folder."""

import hashlib
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from tira_engine.arrays import Floats, Ints
from tira_engine.bags.bag import Bag
from tira_engine.bags.feature_file import read_bag
from tira_engine.cohorts.cases import Case, Cohort
from tira_engine.cohorts.labels import Patient
from tira_engine.devices import seeded
from tira_engine.encoders.recipe import Recipe
from tira_engine.evaluation.metrics import auroc_interval, best_threshold
from tira_engine.files import require_unused
from tira_engine.models.adapter import Adapter
from tira_engine.models.card import ModelCard, TaskCard, TrainingCard
from tira_engine.models.folder import (
    Model,
    Net,
    TissueModel,
    load_model,
    read_weights,
    save_model,
    write_weights,
)
from tira_engine.models.methods import build_network
from tira_engine.models.mil import MilNetwork
from tira_engine.progress import OnProgress, quiet, track
from tira_engine.tables import write_table
from tira_engine.tasks import TASKS
from tira_engine.training.reference import choose_reference
from tira_engine.training.samples import patient_descriptors, sample_of, window_samples
from tira_engine.training.settings import TrainSettings
from tira_engine.training.stage1 import Sample, Subset, fit_adapter
from tira_engine.training.stage2 import assign_folds, fit_fold, score_patients
from tira_engine.training.store import BagStore, pooled_views


@dataclass(frozen=True, eq=False)
class TrainingData:
    """Source patients. `unlabelled` feature files of whole slides add windows to stage 1."""

    cohort: Cohort
    tissue: TissueModel
    unlabelled: tuple[Path, ...] = ()

    def bags(self, case: Case) -> list[Bag]:
        return [self.read(path) for path in case.files]

    def read(self, path: Path) -> Bag:
        bag = read_bag(path)
        self.recipe.require_same(
            bag.recipe, of=path.name, needed_by="the tissue classifier (--tissue)"
        )
        return bag

    @property
    def recipe(self) -> Recipe:
        return self.tissue.recipe


def train(
    data: TrainingData,
    out: Path | str,
    settings: TrainSettings | None = None,
    *,
    description: str = "",
    on_progress: OnProgress = quiet,
    on_note: Callable[[str], None] = lambda _: None,
) -> Model:
    """Train, save the model in `out` and return it. An interrupted run resumes by fold."""
    out, settings = Path(out).resolve(), settings or TrainSettings()
    require_unused(out)
    cases, samples = _summarize(data, settings, on_progress, on_note)
    patients = [case.patient for case in cases]
    folds = assign_folds(patients, settings)
    reference, members = choose_reference(patients, settings)
    on_note(f"Reference cohort: {reference or 'none, so no direction is suppressed'}.")
    for row in np.flatnonzero(members).tolist():
        samples[row] = replace(samples[row], subset=Subset.REFERENCE)
    samples += _windows(data, settings)
    work = out.with_name(f".{out.name}.unfinished")
    kept = work / _fingerprint(data, cases, samples, settings)
    adapter = _resumed(
        kept / "adapter.safetensors",
        Adapter(data.recipe.width, len(settings.stage1_targets)),
        lambda _: fit_adapter(samples, settings, on_progress),
    )
    networks, scores = _fit_folds(data, cases, folds, adapter, settings, kept, on_progress)
    card = ModelCard.model_validate(
        {
            "name": out.name,
            "description": description,
            "recipe": data.recipe,
            "method": settings.method,
            "folds": settings.folds,
            "stage1_targets": settings.stage1_targets,
            "tissue": data.tissue.card,
            "pooled_tissue": settings.pooled_tissue,
            "min_tumor_mm2": settings.min_tumor_mm2,
            "tasks": dict(_task_cards(patients, scores)),
            "training": _training_card(patients, reference, len(samples), settings),
        }
    )
    write_table(_out_of_fold(patients, folds, scores, card), kept / "scores.csv")
    save_model(Model(card, data.tissue, adapter, networks), out, kept / "scores.csv")
    shutil.rmtree(work)
    return load_model(out)


def _summarize(
    data: TrainingData,
    settings: TrainSettings,
    on_progress: OnProgress,
    on_note: Callable[[str], None],
) -> tuple[list[Case], list[Sample]]:
    """The patients who have enough tiles to pool, and a stage 1 sample of each."""
    cases, samples, too_few = [], [], []
    least = settings.bag_size or 1
    for case in track(data.cohort.cases, "Reading features", on_progress):
        bags = data.bags(case)
        if pooled_views(bags, data.tissue, settings.pooled_tissue).shape[1] < least:
            too_few.append(case.patient.id)
            continue
        targets = patient_descriptors(bags, data.tissue, settings.stage1_targets)
        samples.append(sample_of(np.concatenate([bag.features for bag in bags]), targets))
        cases.append(case)
    if too_few:
        on_note(f"Under {least} tiles to pool, left out ({len(too_few)}): {', '.join(too_few)}")
    return cases, samples


def _windows(data: TrainingData, settings: TrainSettings) -> Iterator[Sample]:
    for path in data.unlabelled:
        yield from window_samples(
            data.read(path), data.tissue, settings.stage1_targets, settings.window_mm
        )


def _fingerprint(
    data: TrainingData, cases: Sequence[Case], samples: Sequence[Sample], settings: TrainSettings
) -> str:
    """Changes with anything that would make a half-finished run's weights the wrong ones."""
    stamps = [path.stat().st_mtime_ns for case in cases for path in case.files]
    digest = hashlib.sha256(repr((cases, stamps, settings, data.tissue.card)).encode())
    for sample in samples:
        digest.update(sample.mean.tobytes() + sample.targets.tobytes())
    return digest.hexdigest()[:16]


def _resumed(path: Path, blank: Net, fit: Callable[[Net], Net]) -> Net:
    if path.is_file():
        return read_weights(blank, path)
    network = fit(blank)
    write_weights(network, path)
    return network


def _fit_folds(
    data: TrainingData,
    cases: Sequence[Case],
    folds: Ints,
    adapter: Adapter,
    settings: TrainSettings,
    kept: Path,
    on_progress: OnProgress,
) -> tuple[tuple[MilNetwork, ...], Floats]:
    """Each fold's network, and the (patients, 2) out-of-fold scores."""
    networks, scores = [], np.empty((len(cases), len(TASKS)))
    with tempfile.TemporaryDirectory(dir=kept) as folder:
        store = BagStore(Path(folder), adapter, settings)
        for case in track(cases, "Preparing bags", on_progress):
            views = pooled_views(data.bags(case), data.tissue, settings.pooled_tissue)
            store.add(case.patient.id, views)
        for fold in range(settings.folds):
            training = [cases[row].patient for row in np.flatnonzero(folds != fold).tolist()]
            held_out = [cases[row].patient for row in np.flatnonzero(folds == fold).tolist()]
            stage = f"Stage 2, fold {fold + 1} of {settings.folds}"
            with seeded(settings.seed + fold):
                network = _resumed(
                    kept / f"fold_{fold}.safetensors",
                    build_network(
                        settings.method, data.recipe.width, biology=adapter.has_projector
                    ),
                    partial(
                        fit_fold,
                        store=store,
                        training=training,
                        validation=held_out,
                        settings=settings,
                        stage=stage,
                        on_progress=on_progress,
                    ),
                )
            scores[folds == fold] = score_patients(network, store, held_out)
            networks.append(network)
    return tuple(networks), scores


def _task_cards(patients: Sequence[Patient], scores: Floats) -> Iterator[tuple[str, TaskCard]]:
    """A task whose labels are absent or all alike was not learnt, and gets no card or score."""
    for column, task in enumerate(TASKS):
        labels = np.array([patient.label(task) for patient in patients], float)
        truth, values = labels[~np.isnan(labels)] == 1, scores[~np.isnan(labels), column]
        if truth.any() and not truth.all():
            estimate = auroc_interval(truth, values)
            yield (
                task,
                TaskCard(
                    threshold=best_threshold(truth, values),
                    auroc=estimate.value,
                    auroc_low=estimate.low,
                    auroc_high=estimate.high,
                    patients=len(truth),
                    positives=int(truth.sum()),
                ),
            )


def _training_card(
    patients: Sequence[Patient], reference: str | None, samples: int, settings: TrainSettings
) -> TrainingCard:
    return TrainingCard(
        patients=tuple(patient.id for patient in patients),
        cohorts=dict(Counter(patient.cohort or "" for patient in patients)),
        reference=reference,
        stage1_samples=samples,
        settings=asdict(settings),
        software=f"napari-tira {version('napari-tira')}",
    )


def _out_of_fold(
    patients: Sequence[Patient], folds: Ints, scores: Floats, card: ModelCard
) -> pd.DataFrame:
    ids = [patient.id for patient in patients]
    learnt = {task: scores[:, i] if task in card.tasks else np.nan for i, task in enumerate(TASKS)}
    return pd.DataFrame({"slide": ids, "patient": ids, "status": "ok", **learnt, "fold": folds + 1})

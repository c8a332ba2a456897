"""Training a fold ensemble from feature files, through both stages, into a model folder."""

import copy
import hashlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from tira_engine.arrays import Floats, Ints
from tira_engine.cohorts.cases import Case
from tira_engine.devices import seeded
from tira_engine.errors import TiraError
from tira_engine.files import require_unused
from tira_engine.models.adapter import Adapter
from tira_engine.models.card import ForeignCard, ModelCard
from tira_engine.models.folder import (
    Model,
    Net,
    load_model,
    read_weights,
    save_model,
    write_weights,
)
from tira_engine.models.methods import build_network
from tira_engine.models.mil import MilNetwork
from tira_engine.models.records import require_room_for_records
from tira_engine.models.signature import signature_of
from tira_engine.organs import organs_of
from tira_engine.progress import OnProgress, quiet, track
from tira_engine.tasks import TASKS
from tira_engine.training.data import TrainingData
from tira_engine.training.records import out_of_fold, task_cards, training_card
from tira_engine.training.reference import choose_reference
from tira_engine.training.samples import sample_of, window_samples
from tira_engine.training.settings import TrainSettings
from tira_engine.training.stage1 import Sample, Subset, fit_adapter
from tira_engine.training.stage2 import assign_folds, fit_fold, score_patients
from tira_engine.training.steadying import Variation
from tira_engine.training.store import BagStore, pooled_views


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
    require_room_for_records(out)
    if data.descriptors is not None:
        settings = replace(settings, targets=tuple(data.descriptors.columns))
    data.require_enough_for(settings)
    work = out.with_name(f".{out.name}.unfinished")
    work.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(work / "lock", timeout=0):
            _train(data, out, work, settings, description, on_progress, on_note)
    except Timeout as error:
        raise TiraError(f"Another run is training {out}. Choose another --out.") from error
    except TiraError:
        if not any(work.glob("*/*.safetensors")):
            shutil.rmtree(work, ignore_errors=True)
        raise
    shutil.rmtree(work, ignore_errors=True)
    return load_model(out)


def _train(
    data: TrainingData,
    out: Path,
    work: Path,
    settings: TrainSettings,
    description: str,
    on_progress: OnProgress,
    on_note: Callable[[str], None],
) -> None:
    variation = Variation() if settings.steady else None
    cases, samples, foreign = _summarize(data, settings, variation, on_progress, on_note)
    patients = [case.patient for case in cases]
    folds = assign_folds(patients, settings)
    reference, members = choose_reference(patients, settings)
    on_note(f"Reference cohort: {reference or 'none, so no direction is suppressed'}.")
    for row in np.flatnonzero(members).tolist():
        samples[row] = replace(samples[row], subset=Subset.REFERENCE)
    samples += _windows(data, settings)
    kept = work / _fingerprint(data, cases, samples, settings)
    adapter = _resumed(
        kept / "adapter.safetensors",
        Adapter(data.recipe.width, len(settings.stage1_targets), steady=bool(variation)),
        lambda _: fit_adapter(samples, settings, on_progress, variation),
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
            "tissue": data.tissue and data.tissue.card,
            "foreign": foreign,
            "is_steady": adapter.is_steady,
            "organs": data.organs or organs_of(patient.cohort for patient in patients),
            "pooled_tissue": settings.pooled_tissue,
            "min_tumor_mm2": settings.min_tumor_mm2,
            "tasks": task_cards(patients, scores, settings.sensitivity),
            "training": training_card(patients, reference, len(samples), settings),
        }
    )
    model = Model(card, data.tissue, (adapter,) * settings.folds, networks)
    save_model(model, out, out_of_fold(cases, folds, scores, card))


def _summarize(
    data: TrainingData,
    settings: TrainSettings,
    variation: Variation | None,
    on_progress: OnProgress,
    on_note: Callable[[str], None],
) -> tuple[list[Case], list[Sample], ForeignCard | None]:
    """The patients who have enough tiles to pool, and a stage 1 sample of each.

    Their tiles are added to `variation` on the way, so that the files are read only once.
    """
    cases, samples, too_few = [], [], []
    layouts: set[str] = set()
    least = settings.bag_size or 1
    for case in track(data.cohort.cases, "Reading features", on_progress):
        bags = data.bags(case)
        pooled = pooled_views(bags, data.tissue, settings.pooled_tissue)
        if len(pooled.fields) < least:
            too_few.append(case.patient.id)
            continue
        if variation:
            variation.add(case.patient.id, pooled, settings.seed)
        layouts |= {bag.layout for bag in bags if bag.layout}
        targets = data.targets(case, bags, settings.stage1_targets)
        samples.append(sample_of(np.concatenate([bag.features for bag in bags]), targets))
        cases.append(case)
    if too_few:
        on_note(f"Under {least} tiles to pool, left out ({len(too_few)}): {', '.join(too_few)}")
    if data.descriptors is not None and settings.stage1_targets:
        measured = sum(not np.isnan(sample.targets).all() for sample in samples)
        on_note(f"Stage 1 targets, known for {measured} patients: {', '.join(settings.targets)}")
    if not layouts:
        return cases, samples, None
    signature = signature_of(np.stack([sample.mean for sample in samples]))
    return cases, samples, ForeignCard(layouts=tuple(sorted(layouts)), signature=signature)


def _windows(data: TrainingData, settings: TrainSettings) -> Iterator[Sample]:
    for path in data.unlabelled:
        assert data.tissue is not None
        yield from window_samples(
            data.read(path), data.tissue, settings.stage1_targets, settings.window_mm
        )


def _fingerprint(
    data: TrainingData, cases: Sequence[Case], samples: Sequence[Sample], settings: TrainSettings
) -> str:
    """Changes with anything that would make a half-finished run's weights the wrong ones."""
    stamps = [path.stat().st_mtime_ns for case in cases for path in case.files]
    digest = hashlib.sha256(repr((cases, stamps, settings, data.identity())).encode())
    for sample in samples:
        digest.update(sample.mean.tobytes() + sample.targets.tobytes())
    return digest.hexdigest()[:16]


def _resumed(path: Path, blank: Net, fit: Callable[[Net], Net]) -> Net:
    if path.is_file():
        # One that a crash of the computer left damaged is trained again.
        with suppress(TiraError):
            return read_weights(copy.deepcopy(blank), path)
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
    width = data.recipe.width
    # A run that was killed left its bags, which can be tens of gigabytes.
    for stale in kept.parent.glob("*/bags*"):
        shutil.rmtree(stale)
    with tempfile.TemporaryDirectory(prefix="bags", dir=kept) as folder:
        store = BagStore(Path(folder), adapter, settings)
        for case in track(cases, "Preparing bags", on_progress):
            pooled = pooled_views(data.bags(case), data.tissue, settings.pooled_tissue)
            store.add(case.patient.id, pooled)
        for fold in range(settings.folds):
            training = [cases[row].patient for row in np.flatnonzero(folds != fold).tolist()]
            held_out = [cases[row].patient for row in np.flatnonzero(folds == fold).tolist()]
            fit = partial(
                fit_fold,
                store=store,
                training=training,
                validation=held_out,
                settings=settings,
                stage=f"Stage 2, fold {fold + 1} of {settings.folds}",
                on_progress=on_progress,
            )
            with seeded(settings.seed + fold):
                blank = build_network(settings.method, width, biology=adapter.has_projector)
                network = _resumed(kept / f"fold_{fold}.safetensors", blank, fit)
            scores[folds == fold] = score_patients(network, store, held_out)
            networks.append(network)
    return tuple(networks), scores

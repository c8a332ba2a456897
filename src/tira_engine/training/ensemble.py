"""Training a fold ensemble from feature files, through both stages, into a model folder."""

import copy
import hashlib
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import compress, groupby
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from tira_engine.cohorts.labels import Patient
from tira_engine.core.arrays import Ints
from tira_engine.core.devices import seeded
from tira_engine.core.errors import TiraError
from tira_engine.core.organs import organs_of
from tira_engine.core.progress import OnProgress, quiet, track
from tira_engine.models.adapter import Adapter
from tira_engine.models.card import ModelCard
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
from tira_engine.storage.files import require_unused
from tira_engine.training.bag_sizes import matched_sizes
from tira_engine.training.data import TrainingData
from tira_engine.training.records import out_of_fold, task_cards, training_card
from tira_engine.training.settings import TrainSettings
from tira_engine.training.stage1 import fit_adapter
from tira_engine.training.stage2 import (
    assign_folds,
    fit_fold,
    training_and_validation,
)
from tira_engine.training.store import BagStore, pooled_views
from tira_engine.training.survey import Survey, survey_cohort
from tira_engine.training.thresholds import HeldOut, score_held_out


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
            survey = survey_cohort(data, settings, on_progress, on_note)
            _train(data, survey, out, work, description, on_progress)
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
    survey: Survey,
    out: Path,
    work: Path,
    description: str,
    on_progress: OnProgress,
) -> None:
    settings, patients = survey.settings, survey.patients
    folds = assign_folds(patients, settings)
    kept = work / _fingerprint(data, survey)
    adapters = _fit_adapters(data, survey, folds, kept, on_progress)
    networks, held_out = _fit_folds(data, survey, folds, adapters, kept, on_progress)
    card = ModelCard.model_validate(
        {
            "name": out.name,
            "description": description,
            "recipe": data.recipe,
            "method": settings.method,
            "folds": settings.folds,
            "stage1_targets": settings.stage1_targets,
            "stage1_by_fold": adapters[0] is not adapters[1],
            "tissue": data.tissue and data.tissue.card,
            "foreign": survey.foreign,
            "is_steady": adapters[0].is_steady,
            "organs": data.organs or organs_of(patient.cohort for patient in patients),
            "pooled_tissue": settings.pooled_tissue,
            "min_tumor_mm2": settings.min_tumor_mm2,
            "tasks": task_cards(held_out, settings.sensitivity),
            "training": training_card(survey),
        }
    )
    model = Model(card, data.tissue, adapters, networks)
    save_model(model, out, out_of_fold(survey, folds, held_out, card))


def _fingerprint(data: TrainingData, survey: Survey) -> str:
    """Changes with anything that would make a half-finished run's weights the wrong ones."""
    stamps = [path.stat().st_mtime_ns for case in survey.cases for path in case.files]
    digest = hashlib.sha256(repr((survey.cases, stamps, survey.settings, data.identity())).encode())
    for sample in survey.samples:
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


def _fit_adapters(
    data: TrainingData, survey: Survey, folds: Ints, kept: Path, on_progress: OnProgress
) -> tuple[Adapter, ...]:
    """Each fold's stage 1.

    A patient's cohort and outside measurements may go with their label, so a stage 1 that learns
    from those must not see the fold's held-out patients. One that learns from the features alone
    can know no label, and serves all folds.
    """
    settings, variation = survey.settings, survey.variation
    blank = Adapter(data.recipe.width, len(settings.stage1_targets), steady=bool(variation))

    def fit(name: str, held_out: Collection[int]) -> Adapter:
        samples = [sample for row, sample in enumerate(survey.samples) if row not in held_out]
        return _resumed(
            kept / f"{name}.safetensors",
            blank,
            lambda _: fit_adapter(samples, settings, on_progress, variation),
        )

    is_measured = data.descriptors is not None and bool(settings.stage1_targets)
    if settings.protocol == "paper" or not (survey.reference or is_measured):
        return (fit("adapter", ()),) * settings.folds
    return tuple(
        fit(f"adapter_{fold}", set(np.flatnonzero(folds == fold).tolist()))
        for fold in range(settings.folds)
    )


def _fit_folds(
    data: TrainingData,
    survey: Survey,
    folds: Ints,
    adapters: Sequence[Adapter],
    kept: Path,
    on_progress: OnProgress,
) -> tuple[tuple[MilNetwork, ...], list[HeldOut]]:
    """Each fold's network, and each patient's out-of-fold scores."""
    settings, patients = survey.settings, survey.patients
    networks = []
    scores: dict[Patient, HeldOut] = {}
    # A run that was killed left its bags, which can be tens of gigabytes.
    for stale in kept.parent.glob("*/bags*"):
        shutil.rmtree(stale)
    for adapter, its_folds in groupby(range(settings.folds), adapters.__getitem__):
        with _bag_store(data, survey, adapter, kept, on_progress) as store:
            for fold in its_folds:
                held_out = list(compress(patients, folds == fold))
                training, validation = training_and_validation(
                    list(compress(patients, folds != fold)), held_out, settings
                )
                if survey.thins:
                    store.thin(matched_sizes(training, survey.tiles))
                fit = partial(
                    fit_fold,
                    store=store,
                    training=training,
                    validation=validation,
                    settings=settings,
                    stage=f"Stage 2, fold {fold + 1} of {settings.folds}",
                    on_progress=on_progress,
                )
                with seeded(settings.seed + fold):
                    blank = build_network(
                        settings.method, data.recipe.width, biology=adapter.has_projector
                    )
                    network = _resumed(kept / f"fold_{fold}.safetensors", blank, fit)
                cases = list(compress(survey.cases, folds == fold))
                scored = score_held_out(network, store, cases, data, settings)
                scores |= {one.patient: one for one in scored}
                networks.append(network)
        # Or this store's bags would stay in memory while the next one fills.
        del store, fit
    return tuple(networks), [scores[patient] for patient in patients]


@contextmanager
def _bag_store(
    data: TrainingData, survey: Survey, adapter: Adapter, kept: Path, on_progress: OnProgress
) -> Iterator[BagStore]:
    with tempfile.TemporaryDirectory(prefix="bags", dir=kept) as folder:
        store = BagStore(Path(folder), adapter, survey.settings)
        for case in track(survey.cases, "Preparing bags", on_progress):
            pooled = pooled_views(data.bags(case), data.tissue, survey.settings.pooled_tissue)
            store.add(case.patient.id, pooled)
        yield store

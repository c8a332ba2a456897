"""Training a fold ensemble from feature files, through both stages, into a model folder."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import compress, groupby
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from tira_engine.cohorts.cases import Cohort
from tira_engine.core.arrays import Ints
from tira_engine.core.devices import seeded
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.organs import organs_of
from tira_engine.core.progress import OnProgress, quiet, track
from tira_engine.models.adapter import Adapter
from tira_engine.models.card import ModelCard
from tira_engine.models.folder import CURVES_FILE, Model, load_model, save_model
from tira_engine.models.methods import build_network
from tira_engine.models.mil import MilNetwork
from tira_engine.models.records import require_room_for_records
from tira_engine.storage.files import require_unused
from tira_engine.storage.fingerprint import files_fingerprint, fingerprint
from tira_engine.tables.table import write_table
from tira_engine.training.bag_sizes import matched_sizes
from tira_engine.training.checkpoints import Checkpoints
from tira_engine.training.curves import curve_table
from tira_engine.training.data import TrainingData
from tira_engine.training.plots import write_plots
from tira_engine.training.records import held_out_scores, out_of_fold, task_cards, training_card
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
    data: TrainingData | Cohort,
    out: Path | str,
    settings: TrainSettings | None = None,
    *,
    description: str = "",
    plots: bool = True,
    on_progress: OnProgress = quiet,
    on_note: Callable[[Note], None] = lambda _: None,
) -> Model:
    """Train a model and save it. An interrupted run resumes with the fold that it was at.

    Args:
        data: The patients and their features. A `Cohort` stands for `TrainingData(cohort)`.
        out: The model folder to write, which must be new or empty. The table of patients and
            their held-out scores goes beside it, in `<out>.records`.
        settings: How to train. By default, TIRA on the tasks that the labels were read for.
        description: What users of the model should know. It is shown with its results.
        plots: Whether to draw the learning curves and the held-out results into the folder.
        on_progress: Called with the stage and the step, as training goes on.
        on_note: Called with each remark, such as on patients who were left out.

    Returns:
        The model, as loaded from `out`.

    Raises:
        TiraError: If `out` is in use, or the data cannot teach what the settings ask for.
    """
    out, settings = Path(out).resolve(), settings or TrainSettings()
    data = TrainingData(data) if isinstance(data, Cohort) else data
    require_unused(out)
    require_room_for_records(out)
    settings = replace(settings, tasks=settings.tasks or data.cohort.tasks)
    if data.descriptors is not None:
        settings = replace(settings, targets=tuple(data.descriptors.columns))
    data = data.or_starter_tissue()
    data.require_enough_for(settings)
    work = out.with_name(f".{out.name}.unfinished")
    work.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(work / "lock", timeout=0):
            survey = survey_cohort(data, settings, on_progress, on_note)
            _train(data, survey, out, work, description, plots, on_progress)
    except Timeout as error:
        text = f"Another run is training {out}. Choose another folder."
        raise TiraError(Note("being_trained", text, folder=str(out))) from error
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
    plots: bool,
    on_progress: OnProgress,
) -> None:
    settings, patients = survey.settings, survey.patients
    folds = assign_folds(patients, settings)
    kept = Checkpoints(work / _fingerprint(data, survey))
    adapters = _fit_adapters(data, survey, folds, kept, on_progress)
    networks, held_out = _fit_folds(data, survey, folds, adapters, kept, on_progress)
    card = ModelCard(
        name=out.name,
        description=description,
        recipe=data.recipe,
        method=settings.method,
        folds=settings.folds,
        stage1_targets=settings.stage1_targets,
        stage1_by_fold=adapters[0] is not adapters[1],
        tissue=data.tissue.card if data.tissue else None,
        foreign=survey.foreign,
        is_steady=adapters[0].is_steady,
        organs=data.organs or organs_of(patient.cohort for patient in patients),
        pooled_tissue=settings.pooled_tissue,
        min_tumor_mm2=settings.min_tumor_mm2,
        tasks=task_cards(held_out, settings),
        outputs=settings.tasks,
        training=training_card(survey),
    )
    write_table(curves := curve_table(kept.curves), kept.folder / CURVES_FILE)
    if plots:
        write_plots(curves, held_out_scores(held_out, settings.tasks), kept.folder)
    model = Model(card, data.tissue, adapters, networks, out)
    save_model(model, out_of_fold(survey, folds, held_out, card), kept.folder)


def _fingerprint(data: TrainingData, survey: Survey) -> str:
    """Changes with anything that would make a half-finished run's weights the wrong ones."""
    files = files_fingerprint(path for case in survey.cases for path in case.files)
    samples = [(sample.mean, sample.targets) for sample in survey.samples]
    return fingerprint((survey.cases, files, survey.settings, data.identity(), samples))[:16]


def _fit_adapters(
    data: TrainingData, survey: Survey, folds: Ints, kept: Checkpoints, on_progress: OnProgress
) -> tuple[Adapter, ...]:
    """Each fold's stage 1.

    A patient's cohort and outside measurements may correlate with their label. If stage 1 learns
    from those, each fold needs its own, fitted without the fold's held-out patients. If it learns
    from the features alone, no label can leak, and the folds share one.
    """
    settings, variation = survey.settings, survey.variation
    blank = Adapter(data.recipe.width, len(settings.stage1_targets), steady=bool(variation))

    def fit(fold: int | None) -> Adapter:
        rows = set(np.flatnonzero(folds == fold).tolist())
        samples = [sample for row, sample in enumerate(survey.samples) if row not in rows]
        held_out = [survey.samples[row] for row in sorted(rows)]
        return kept.trained(
            1,
            fold,
            blank,
            lambda _: fit_adapter(samples, settings, on_progress, variation, held_out),
        )

    if settings.fits_stage1_by_fold(
        has_reference=bool(survey.reference), has_descriptors=data.descriptors is not None
    ):
        return tuple(map(fit, range(settings.folds)))
    return (fit(None),) * settings.folds


def _fit_folds(
    data: TrainingData,
    survey: Survey,
    folds: Ints,
    adapters: Sequence[Adapter],
    kept: Checkpoints,
    on_progress: OnProgress,
) -> tuple[tuple[MilNetwork, ...], list[HeldOut]]:
    """Each fold's network, and each patient's out-of-fold scores."""
    settings, patients = survey.settings, survey.patients
    networks = []
    scores: dict[str, HeldOut] = {}
    # A run that was killed left its bags, which can be tens of gigabytes.
    for stale in kept.folder.parent.glob("*/bags*"):
        shutil.rmtree(stale)
    for adapter, its_folds in groupby(range(settings.folds), adapters.__getitem__):
        with _bag_store(data, survey, adapter, kept.folder, on_progress) as store:
            for fold in its_folds:
                held_out = list(compress(patients, folds == fold))
                training, validation = training_and_validation(
                    list(compress(patients, folds != fold)), held_out, settings
                )
                if survey.thins:
                    store.thin(matched_sizes(training, survey.tiles, settings.main_task))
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
                        settings.method,
                        data.recipe.width,
                        len(settings.tasks),
                        biology=adapter.has_projector,
                    )
                    network = kept.trained(2, fold, blank, fit)
                cases = list(compress(survey.cases, folds == fold))
                scored = score_held_out(network, store, cases, data, settings)
                scores |= {one.patient.id: one for one in scored}
                networks.append(network)
        # Or this store's bags would stay in memory while the next one fills.
        del store, fit
    return tuple(networks), [scores[patient.id] for patient in patients]


@contextmanager
def _bag_store(
    data: TrainingData, survey: Survey, adapter: Adapter, work: Path, on_progress: OnProgress
) -> Iterator[BagStore]:
    with tempfile.TemporaryDirectory(prefix="bags", dir=work) as folder:
        store = BagStore(Path(folder), adapter, survey.settings)
        for case in track(survey.cases, "Preparing bags", on_progress):
            pooled = pooled_views(data.bags(case), data.tissue, survey.settings.pooled_tissue)
            store.add(case.patient.id, pooled)
        yield store

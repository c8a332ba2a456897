"""How long a study's runs will take, from timing each step of training on a few patients.

Each step is the one that training itself calls, on the study's own features and this machine's
device. Its time is then multiplied by how often the run will take that step.
"""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from time import perf_counter

import numpy as np

from tira_engine.cohorts.cases import Case
from tira_engine.cohorts.labels import Patient
from tira_engine.core.devices import best_device, seeded
from tira_engine.evaluation.measures import all_measures
from tira_engine.evaluation.metrics import RESAMPLES, resample_counts
from tira_engine.models.adapter import Adapter
from tira_engine.models.methods import build_network
from tira_engine.models.mil import MilNetwork
from tira_engine.study.runs import PAIR, Run
from tira_engine.topology.names import DESCRIPTORS
from tira_engine.training.data import TrainingData
from tira_engine.training.reference import choose_reference
from tira_engine.training.settings import TrainSettings
from tira_engine.training.stage1 import fit_adapter
from tira_engine.training.stage2 import (
    assign_folds,
    fit_fold,
    score_patients,
    training_and_validation,
)
from tira_engine.training.store import BagStore, pooled_views
from tira_engine.training.survey import Survey

_PATIENTS_TIMED = 6
# Anything quicker is repeated, or the clock's noise would show in the estimate.
_SHORTEST_TIMING_S = 0.1


@dataclass(frozen=True)
class StepTimes:
    """Seconds that each step of one run takes, for one patient of the source."""

    read_s: float
    describe_s: float
    stage1_s: float
    prepare_s: float
    train_s: float
    score_s: float


def run_seconds(run: Run, survey: Survey, describe_s: float) -> tuple[float, float]:
    """The time that a run still needs: if each fold stops as early as it can, and if none does."""
    settings = replace(run.settings, targets=survey.settings.targets)
    steps = _time_steps(run.transfer.data, survey, settings, describe_s)
    fewest_epochs = min(settings.epochs, settings.patience + 1 if settings.patience else math.inf)
    low, high = (
        _training_s(run, survey, steps, epochs) + _scoring_s(run, steps)
        for epochs in (fewest_epochs, settings.epochs)
    )
    return low, high


def describe_seconds(data: TrainingData, cases: Sequence[Case]) -> float:
    """The time to map the tissue of one of these patients, and to compute the descriptors."""
    if data.tissue is None:
        return 0.0
    from_tissue, few = replace(data, descriptors=None), _typical(cases)
    bags = [(case, data.bags(case)) for case in few]
    return _timed(lambda: [from_tissue.targets(*one, tuple(DESCRIPTORS)) for one in bags]) / len(
        few
    )


def metrics_seconds(patients: int) -> float:
    """The time to bootstrap every metric, for one task of one cohort."""
    truth, scores = np.arange(patients) % 4 == 0, np.linspace(0, 1, patients)
    resamples = len(next(resample_counts(patients)))

    def one_block() -> object:
        return all_measures(truth, scores, 0.5, next(resample_counts(patients)))

    return _timed(one_block) * RESAMPLES / resamples


def _training_s(run: Run, survey: Survey, steps: StepTimes, epochs: float) -> float:
    """The time to train the run's models that are not yet on disk."""
    settings, patients = run.settings, survey.patients
    folds = assign_folds(patients, settings)
    training, validation = training_and_validation(
        list(compress(patients, folds != 0)), list(compress(patients, folds == 0)), settings
    )
    epoch_s = len(training) * steps.train_s + len(validation) * steps.score_s
    has_descriptors = run.transfer.data.descriptors is not None
    is_described = bool(settings.stage1_targets) and not has_descriptors
    has_reference = choose_reference(patients, settings)[0] is not None
    # Where stage 1 is fitted for each fold, the bags are prepared anew for each too.
    by_fold = settings.fits_stage1_by_fold(
        has_reference=has_reference, has_descriptors=has_descriptors
    )
    stage1_s = steps.stage1_s * ((settings.folds - 1) / settings.folds if by_fold else 1)
    patient_s = steps.read_s + is_described * steps.describe_s + steps.score_s
    patient_s += (settings.folds if by_fold else 1) * (stage1_s + steps.read_s + steps.prepare_s)
    model_s = len(patients) * patient_s + settings.folds * epochs * epoch_s
    # Each model of a validation run is trained without one fold of the patients.
    share = (settings.folds - 1) / settings.folds if run.validation else 1
    return run.untrained_models() * share * model_s


def _scoring_s(run: Run, steps: StepTimes) -> float:
    """The time to score the cohorts that have no score table yet."""
    source = run.transfer.data.cohort
    cohorts = {run.transfer.source: source} if run.validation else run.transfer.targets
    files = run.score_files()
    waiting = [
        case for name, one in cohorts.items() if not files[name].is_file() for case in one.cases
    ]
    # A target's slides may be larger than the source's, so its size is reckoned in bytes.
    patients = len(source.cases) * _bytes(waiting) / _bytes(source.cases)
    is_described = run.variant in PAIR and not run.validation
    ensemble_s = run.settings.folds * (steps.prepare_s + steps.score_s)
    return patients * (steps.read_s + is_described * steps.describe_s + ensemble_s)


def _time_steps(
    data: TrainingData, survey: Survey, settings: TrainSettings, describe_s: float
) -> StepTimes:
    few = _typical(survey.cases)
    patients = [case.patient for case in few]
    read_s = _timed(lambda: [data.bags(case) for case in few])
    adapter, stage1_s = _time_stage1(survey, settings)
    bags = {case.patient.id: data.bags(case) for case in few}

    def network() -> MilNetwork:
        width, tasks = data.recipe.width, len(settings.tasks)
        return build_network(settings.method, width, tasks, biology=adapter.has_projector)

    with tempfile.TemporaryDirectory() as folder, seeded(settings.seed):

        def filled_store() -> BagStore:
            store = BagStore(Path(folder), adapter, settings)
            for patient_id, own in bags.items():
                store.add(patient_id, pooled_views(own, data.tissue, settings.pooled_tissue))
            return store

        prepare_s, store = _timed(filled_store), filled_store()
        train_s = _time_training(network, store, patients, settings)
        score_s = _timed(partial(score_patients, network().to(best_device()), store, patients))
    read_s, prepare_s, score_s = (total / len(few) for total in (read_s, prepare_s, score_s))
    return StepTimes(read_s, describe_s, stage1_s, prepare_s, train_s, score_s)


def _time_stage1(survey: Survey, settings: TrainSettings) -> tuple[Adapter, float]:
    """An adapter after one epoch, and the time of all of stage 1 for one patient."""
    count = len(settings.stage1_targets)
    samples = [replace(sample, targets=sample.targets[:count]) for sample in survey.samples]

    def fit(epochs: int) -> Adapter:
        brief = replace(settings, stage1_epochs=epochs)
        return fit_adapter(samples, brief, variation=survey.variation)[0]

    adapter, one_s = fit(1), _timed(partial(fit, 1))
    # The difference leaves out the setting up, which happens only once.
    epoch_s = max(0.0, _timed(partial(fit, 5)) - one_s) / 4 if count else 0.0
    return adapter, (one_s + (settings.stage1_epochs - 1) * epoch_s) / len(samples)


def _time_training(
    network: Callable[[], MilNetwork],
    store: BagStore,
    patients: Sequence[Patient],
    settings: TrainSettings,
) -> float:
    """The time that stage 2 takes for one patient in one epoch."""

    def per_patient_s(chosen: Sequence[Patient]) -> float:
        # The clock starts with the epoch, after the network and its optimizer are set up.
        starts: list[float] = []
        one_epoch = replace(settings, epochs=1)
        fit_fold(
            network(), store, chosen, (), one_epoch, "", lambda _: starts.append(perf_counter())
        )
        return (perf_counter() - starts[0]) / len(chosen)

    # The first step of all is slow, as PyTorch loads what it needs.
    per_patient_s(patients[:1])
    repeats = math.ceil(5 * _SHORTEST_TIMING_S / per_patient_s(patients[:1]) / len(patients))
    return per_patient_s(list(patients) * repeats)


def _typical(cases: Sequence[Case]) -> list[Case]:
    """A few patients, from small files to large, whose mean size is about that of all."""
    by_size = sorted(cases, key=lambda case: _bytes([case]))
    count = min(len(cases), _PATIENTS_TIMED)
    return [by_size[int((rank + 0.5) * len(cases) / count)] for rank in range(count)]


def _bytes(cases: Sequence[Case]) -> int:
    return sum(path.stat().st_size for case in cases for path in case.files)


def _timed(work: Callable[[], object]) -> float:
    """The mean seconds of a call."""
    start, calls = perf_counter(), 0
    while not calls or perf_counter() - start < _SHORTEST_TIMING_S:
        work()
        calls += 1
    return (perf_counter() - start) / calls

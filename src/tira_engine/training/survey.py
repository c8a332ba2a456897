"""Reading the training patients' files once, and settling what can be learnt from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tira_engine.cohorts.cases import Case
from tira_engine.cohorts.labels import Patient
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, track
from tira_engine.models.card import ForeignCard
from tira_engine.models.signature import signature_of
from tira_engine.training.bag_sizes import telling_sizes
from tira_engine.training.checks import unlearnable_tmb, usable_targets
from tira_engine.training.data import TrainingData
from tira_engine.training.reference import choose_reference, reference_note
from tira_engine.training.samples import sample_of, window_samples
from tira_engine.training.settings import TrainSettings
from tira_engine.training.stage1 import Sample, Subset
from tira_engine.training.steadying import Variation
from tira_engine.training.store import pooled_views


@dataclass(frozen=True, eq=False)
class Survey:
    """The patients who take part. `samples` has one of each, and then the unlabelled windows.

    `settings` has only the stage 1 targets that are learnt. `notes` are for the model's card.
    `tiles` is the size of each patient's bag, and `thins` says that those sizes tell the label.
    """

    cases: list[Case]
    samples: list[Sample]
    settings: TrainSettings
    variation: Variation | None
    foreign: ForeignCard | None
    tiles: dict[str, int]
    thins: bool = False
    reference: str | None = None
    notes: tuple[Note, ...] = ()

    @property
    def patients(self) -> list[Patient]:
        return [case.patient for case in self.cases]


def survey_cohort(
    data: TrainingData,
    settings: TrainSettings,
    on_progress: OnProgress,
    on_note: Callable[[str], None],
) -> Survey:
    survey = _with_usable_targets(_read(data, settings, on_progress, on_note), data)
    survey = _with_thinning(_with_learnable_tasks(_with_reference(survey)))
    if data.descriptors is not None and survey.settings.stage1_targets:
        measured = sum(not np.isnan(sample.targets).all() for sample in survey.samples)
        names = ", ".join(survey.settings.targets)
        on_note(f"Stage 1 targets, known for {measured} patients: {names}")
    on_note(f"Reference cohort: {survey.reference or 'none, so no direction is suppressed'}.")
    for note in survey.notes:
        on_note(note)
    return survey


def _read(
    data: TrainingData,
    settings: TrainSettings,
    on_progress: OnProgress,
    on_note: Callable[[str], None],
) -> Survey:
    """The patients who have enough tiles to pool, and a stage 1 sample of each."""
    variation = Variation() if settings.steady else None
    cases, samples, too_few, tiles = [], [], [], {}
    layouts: set[str] = set()
    least = settings.bag_size or 1
    for case, bags in data.distinct_bags(track(data.cohort.cases, "Reading features", on_progress)):
        pooled = pooled_views(bags, data.tissue, settings.pooled_tissue)
        if len(pooled.fields) < least:
            too_few.append(case.patient.id)
            continue
        if variation:
            variation.add(case.patient.id, pooled, settings.seed)
        layouts |= {bag.layout for bag in bags if bag.layout}
        targets = data.targets(case, bags, settings.stage1_targets)
        samples.append(sample_of(np.concatenate([bag.features for bag in bags]), targets))
        tiles[case.patient.id] = min(len(pooled.fields), settings.bag_size or settings.max_tiles)
        cases.append(case)
    if not cases:
        raise TiraError(f"No patient has {least} or more tiles to pool. See --bag-size and --pool.")
    if too_few:
        on_note(f"Under {least} tiles to pool, left out ({len(too_few)}): {', '.join(too_few)}")
    foreign = None
    if layouts:
        signature = signature_of(np.stack([sample.mean for sample in samples]))
        foreign = ForeignCard(layouts=tuple(sorted(layouts)), signature=signature)
    samples += _windows(data, settings)
    return Survey(cases, samples, settings, variation, foreign, tiles)


def _windows(data: TrainingData, settings: TrainSettings) -> Iterator[Sample]:
    for path in data.unlabelled:
        assert data.tissue is not None
        yield from window_samples(
            data.read(path), data.tissue, settings.stage1_targets, settings.window_mm
        )


def _with_usable_targets(survey: Survey, data: TrainingData) -> Survey:
    names = survey.settings.stage1_targets
    if not names:
        return survey
    values = np.stack([sample.targets for sample in survey.samples])
    from_table = data.descriptors is not None
    keep, notes = usable_targets(names, values, survey.patients, from_table=from_table)
    return replace(
        survey,
        samples=[replace(sample, targets=sample.targets[keep]) for sample in survey.samples],
        settings=replace(survey.settings, targets=tuple(np.array(names)[keep].tolist())),
        notes=(*survey.notes, *notes),
    )


def _with_reference(survey: Survey) -> Survey:
    name, members = choose_reference(survey.patients, survey.settings)
    samples = list(survey.samples)
    for row in np.flatnonzero(members).tolist():
        samples[row] = replace(samples[row], subset=Subset.REFERENCE)
    note = reference_note(survey.patients, members, survey.settings)
    notes = (*survey.notes, note) if note else survey.notes
    return replace(survey, samples=samples, reference=name, notes=notes)


def _with_thinning(survey: Survey) -> Survey:
    note = telling_sizes(survey.patients, survey.tiles)
    if note is None or survey.settings.protocol == "paper":
        return survey
    return replace(survey, thins=True, notes=(*survey.notes, note))


def _with_learnable_tasks(survey: Survey) -> Survey:
    note = unlearnable_tmb(survey.patients, survey.settings.folds)
    if note is None:
        return survey
    cases = [replace(case, patient=replace(case.patient, tmb=None)) for case in survey.cases]
    return replace(survey, cases=cases, notes=(*survey.notes, note))

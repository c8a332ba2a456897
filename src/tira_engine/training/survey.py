"""Reading the training patients' files once, and settling what can be learnt from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tira_engine.cohorts.cases import Case
from tira_engine.cohorts.labels import Patient
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, track
from tira_engine.core.tasks import task_named
from tira_engine.models.card import ForeignCard
from tira_engine.models.signature import signature_of
from tira_engine.training.bag_sizes import telling_sizes
from tira_engine.training.checks import ablation_notes, unlearnable_tasks, usable_targets
from tira_engine.training.data import TrainingData
from tira_engine.training.reference import choose_reference, reference_note
from tira_engine.training.samples import sample_of, window_samples
from tira_engine.training.settings import TrainSettings
from tira_engine.training.stage1 import Sample, Subset
from tira_engine.training.steadying import Variation
from tira_engine.training.store import pooled_views


@dataclass(frozen=True, eq=False)
class Survey:
    """What one pass over the training files found.

    Attributes:
        cases: The patients who take part.
        samples: For stage 1: one for each patient, and then the windows of unlabelled slides.
        settings: The settings, with only those stage 1 targets that can be learnt.
        tiles: The size of each patient's bag, by id.
        thins: Whether those sizes give away the label, so that bags must be thinned for training.
        notes: What the model's card should say about all this.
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
    on_note: Callable[[Note], None],
) -> Survey:
    data = _with_main_label(data, settings, on_note)
    survey = _with_usable_targets(_read(data, settings, on_progress, on_note), data)
    survey = _with_thinning(_with_learnable_tasks(_with_reference(survey)))
    survey = replace(survey, notes=(*survey.notes, *ablation_notes(survey.settings)))
    if data.descriptors is not None and survey.settings.stage1_targets:
        measured = sum(not np.isnan(sample.targets).all() for sample in survey.samples)
        names = survey.settings.targets
        text = f"Stage 1 targets, known for {measured} patients: {', '.join(names)}"
        on_note(Note("stage1_targets", text, patients=measured, targets=names))
    text = f"Reference cohort: {survey.reference or 'none, so no direction is suppressed'}."
    on_note(Note("reference_cohort", text, cohort=survey.reference or ""))
    for note in survey.notes:
        on_note(note)
    return survey


def _with_main_label(
    data: TrainingData, settings: TrainSettings, on_note: Callable[[Note], None]
) -> TrainingData:
    """Without the patients who lack the main task's label, who must not count as negative."""
    cases, task = data.cohort.cases, task_named(settings.main_task)
    unknown = tuple(case.patient.id for case in cases if case.patient.label(task.name) is None)
    if len(unknown) == len(cases):
        text = f"No patient has a label for {task.label}. Read the label table for that task."
        raise TiraError(Note("task_without_labels", text, task=task.name))
    if not unknown:
        return data
    text = f"No {task.label} label, left out ({len(unknown)}): {', '.join(unknown)}"
    on_note(Note("unlabelled_left_out", text, task=task.name, patients=unknown))
    known = tuple(case for case in cases if case.patient.id not in unknown)
    return replace(data, cohort=replace(data.cohort, cases=known))


def _read(
    data: TrainingData,
    settings: TrainSettings,
    on_progress: OnProgress,
    on_note: Callable[[Note], None],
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
        text = (
            f"No patient has {least} or more tiles to pool. Use smaller bags, or pool more tissue."
        )
        raise TiraError(Note("no_bag_large_enough", text, tiles=least))
    if too_few:
        text = f"Under {least} tiles to pool, left out ({len(too_few)}): {', '.join(too_few)}"
        on_note(Note("small_bags_left_out", text, tiles=least, patients=tuple(too_few)))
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
    keep, notes = usable_targets(values, survey.patients, survey.settings, from_table=from_table)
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
    note = telling_sizes(survey.patients, survey.tiles, survey.settings.main_task)
    if note is None or survey.settings.protocol == "paper":
        return survey
    return replace(survey, thins=True, notes=(*survey.notes, note))


def _with_learnable_tasks(survey: Survey) -> Survey:
    """Without the labels of tasks that have too few, so that nothing is learnt from those."""
    settings = survey.settings
    too_few, notes = unlearnable_tasks(survey.patients, settings.tasks, settings.folds)
    cases = []
    for case in survey.cases:
        labels = {task: one for task, one in case.patient.labels.items() if task not in too_few}
        cases.append(replace(case, patient=replace(case.patient, labels=labels)))
    return replace(survey, cases=cases, notes=(*survey.notes, *notes))

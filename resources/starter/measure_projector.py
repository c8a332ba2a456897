"""Whether the projector still tells tiles apart when its topology supervision is left out."""

from dataclasses import replace
from pathlib import Path

import torch

from tira_engine import TrainingData, TrainSettings, gather_cohort, read_labels
from tira_engine.core.progress import quiet
from tira_engine.training.stage1 import Subset, fit_adapter
from tira_engine.training.survey import survey_cohort

PATIENTS = 40


def projector(data: Path, work: Path) -> None:
    """The biology vector's standard deviation over tiles, averaged over its dimensions."""
    cohort = gather_cohort(work / "patient-features", read_labels(data / "tumor-tiles.csv"))
    source = TrainingData(cohort).or_starter_tissue()
    survey = survey_cohort(source, TrainSettings(tasks=cohort.tasks), quiet, print)
    bags = (bag for case in survey.cases[:PATIENTS] for bag in source.bags(case))
    tiles = torch.cat([torch.from_numpy(bag.features) for bag in bags])
    no_reference = [replace(sample, subset=Subset.CANCER) for sample in survey.samples]
    ablated = replace(survey.settings, without=("topology",))
    variants = {
        "full": (survey.samples, survey.settings),
        "without topology": (survey.samples, ablated),
        "without topology or reference": (no_reference, ablated),
        "untrained": (survey.samples, replace(ablated, stage1_learning_rate=0, stage1_epochs=1)),
    }
    for name, (samples, settings) in variants.items():
        for standardize in (False, True):
            adapter, _ = fit_adapter(samples, replace(settings, standardize=standardize))
            spread = adapter.projector(adapter.residual(tiles)).std(0).mean()
            print(f"{name}{', standardized' * standardize}: {spread:.3f}", flush=True)

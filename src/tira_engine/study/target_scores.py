"""Scoring a cohort as the paper does.

All of a patient's slides are one bag, cut to the size that training used. The checks by which
`predict` refuses a slide are not made.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from tira_engine.bags.bag import Bag
from tira_engine.cohorts.cases import Case
from tira_engine.cohorts.scores import ENRICHMENT
from tira_engine.core.arrays import Flags
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, track
from tira_engine.models.folder import Model
from tira_engine.models.signature import bears
from tira_engine.prediction.ensemble import pooled_tiles, run_ensemble
from tira_engine.topology.descriptors import describe_bag, interface_measures
from tira_engine.training.data import TrainingData
from tira_engine.training.settings import TrainSettings
from tira_engine.training.store import fields_across, seeded_draw


def score_cases(
    model: Model,
    cases: Sequence[Case],
    data: TrainingData,
    settings: TrainSettings,
    on_progress: OnProgress,
    *,
    with_interface: bool = False,
) -> pd.DataFrame:
    """A score table with a row for each patient. Files are read as those of `data` are."""
    rows, strangers = [], 0
    signature = model.card.foreign.signature if model.card.foreign else ()
    for case in track(cases, "Scoring", on_progress):
        bags = data.bags(case)
        strangers += not bears(signature, bags[0].features)
        rows.append(_row(model, case.patient.id, bags, settings, with_interface))
    require_related(cases, strangers)
    table = pd.DataFrame(rows, columns=["patient", *model.card.outputs, ENRICHMENT])
    return table.assign(model_id=model.card.weights_id)


def require_related(cases: Sequence[Case], strangers: int) -> None:
    """Refuse a cohort if most of its patients (`strangers`) lack the source's feature signature."""
    if 2 * strangers > len(cases):
        folder = str(cases[0].files[0].parent)
        text = (
            f"The features in {folder} are unrelated to the source's, so they are probably "
            "another encoder's."
        )
        raise TiraError(Note("unrelated_features", text, folder=folder))


def _row(
    model: Model, patient: str, bags: Sequence[Bag], settings: TrainSettings, with_interface: bool
) -> dict[str, object]:
    features = np.concatenate([bag.features for bag in bags])
    pooled = np.ones(len(features), bool)
    if model.tissue is not None and settings.pooled_tissue:
        probabilities = model.tissue.classifier.probabilities(features)
        pooled = pooled_tiles(probabilities, settings.pooled_tissue, model.card.tissues)
    if pooled.sum() < (settings.bag_size or 1):
        return {"patient": patient}
    size = min(settings.max_tiles, settings.bag_size or settings.max_tiles)
    fields = fields_across(bags)[pooled]
    rows = np.flatnonzero(pooled)[seeded_draw(fields, size, settings.seed, patient)]
    output = run_ensemble(model, features[rows], with_evidence=False)
    scores: dict[str, object] = {
        task: output.folds[:, model.card.outputs.index(task)].mean() for task in model.card.tasks
    }
    enrichment = math.nan
    if with_interface and (interface := _interface(model, bags)) is not None:
        drawn = interface_measures(interface[rows], output.attention, None)[ENRICHMENT]
        # The paper's measure is against all tiles, and not only the pooled ones.
        enrichment = drawn * (interface[pooled].mean() / (interface.mean() or 1))
    return {"patient": patient, **scores, ENRICHMENT: enrichment}


def _interface(model: Model, bags: Sequence[Bag]) -> Flags | None:
    """Which tiles lie on the tumor-lymphocyte interface, or None if that cannot be told.

    It is found on each whole slide. In a sample of the tiles, neighbors would be farther apart.
    """
    if model.tissue is None:
        return None
    classes = model.tissue.classifier.probabilities
    found = [describe_bag(bag, classes(bag.features), model.card.tissues).interface for bag in bags]
    known = [flags for flags in found if flags is not None]
    return np.concatenate(known) if len(known) == len(found) else None

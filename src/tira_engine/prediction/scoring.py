"""From a bag to a result."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tira_engine.arrays import Flags, Floats
from tira_engine.bags.bag import Bag
from tira_engine.cohorts.labels import labels_of
from tira_engine.errors import TiraError
from tira_engine.models.folder import Model
from tira_engine.prediction.checks import bag_notes, score_notes, shortage, unfamiliarity
from tira_engine.prediction.ensemble import EnsembleOutput, pooled_tiles, run_ensemble
from tira_engine.prediction.result import ModelStamp, Prediction, Score, Status, TileMaps
from tira_engine.prediction.sampling import sampling_interval
from tira_engine.tasks import TASKS
from tira_engine.topology.descriptors import describe, interface_measures


def score_bag(bag: Bag, model: Model, min_tumor_mm2: float | None = None) -> Prediction:
    """Score a bag. With too little tumor there is no score, but still a tissue map."""
    model.card.recipe.require_same(bag.recipe, of=bag.name, needed_by="this model")
    blank = Prediction(
        bag.name,
        Status.NOT_ASSESSABLE,
        ModelStamp.of(model.card),
        tiling=bag.tiling,
        precision=bag.precision,
    )
    if not bag.tiling.count:
        return replace(blank, notes=("No tile was embedded.", *bag_notes(bag)))
    maps, descriptors = _tissue_maps(bag, model)
    if reason := unfamiliarity(bag, model):
        # The classes of loose tiles are kept for inspection; on a slide they would mislead.
        maps = maps if bag.tiling.files else TileMaps()
        return replace(blank, notes=(reason, *bag_notes(bag)), maps=maps)
    pooled = np.ones(bag.tiling.count, bool) if maps.pooled is None else maps.pooled
    if reason := shortage(bag, maps.probabilities, pooled, model, min_tumor_mm2):
        descriptors |= interface_measures(maps.interface, None, None)
        return replace(blank, notes=(reason, *bag_notes(bag)), maps=maps, descriptors=descriptors)
    output = run_ensemble(model, bag.features[pooled])
    if not np.isfinite(output.folds).all():
        raise TiraError(f"The features of {bag.name} are far outside what the model can take.")
    maps = replace(
        maps,
        pooled=pooled,
        attention=_spread(output.attention, pooled),
        evidence=None if output.evidence is None else _spread(output.evidence, pooled),
    )
    scores = {score.task: score for score in _scores(output, model, bag)}
    notes = [*bag_notes(bag), *score_notes(scores.values(), maps.probabilities)]
    if patient := labels_of(model.card.training.patients).patient_of(bag.name):
        notes.append(f"The model was trained on patient {patient.id}, so this is no test of it.")
    return replace(
        blank,
        status=Status.OK,
        notes=tuple(notes),
        trained_on=patient is not None,
        scores=scores,
        descriptors=descriptors | interface_measures(maps.interface, maps.attention, pooled),
        maps=maps,
    )


def _tissue_maps(bag: Bag, model: Model) -> tuple[TileMaps, dict[str, float]]:
    if model.tissue is None:
        return TileMaps(), {}
    probabilities = model.tissue.classifier.probabilities(bag.features)
    topology = describe(probabilities, bag.tiling.topology_xy)
    pooled = pooled_tiles(probabilities, model.card.pooled_tissue)
    return TileMaps(probabilities, pooled, interface=topology.interface), dict(topology.descriptors)


def _spread(values: Floats, pooled: Flags) -> Floats:
    """Values of the pooled tiles as values of all tiles, with 0 for the others."""
    spread = np.zeros((len(pooled), *values.shape[1:]))
    spread[pooled] = values
    return spread


def _scores(output: EnsembleOutput, model: Model, bag: Bag) -> Iterator[Score]:
    for task, card in model.card.tasks.items():
        column = TASKS.index(task)
        folds = output.folds[:, column]
        interval = (0.0, 1.0) if bag.tiling.is_partial else None
        if interval and output.evidence is not None:
            interval = sampling_interval(
                float(folds.mean()),
                output.evidence[:, column],
                output.attention,
                bag.tiling.count / bag.tiling.total,
            )
        rule_out = card.rule_out.threshold if card.rule_out else None
        yield Score(task, tuple(folds.tolist()), card.threshold, interval, rule_out)

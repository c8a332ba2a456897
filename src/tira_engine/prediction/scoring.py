"""From a bag to a result."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tira_engine.arrays import Flags, Floats
from tira_engine.bags.bag import Bag
from tira_engine.bags.subset import on_plane_of
from tira_engine.cohorts.trained_on import training_note
from tira_engine.errors import TiraError
from tira_engine.models.folder import Model
from tira_engine.notes import Note
from tira_engine.prediction.calls import for_organ
from tira_engine.prediction.checks import bag_notes, unfamiliarity
from tira_engine.prediction.ensemble import EnsembleOutput, run_ensemble
from tira_engine.prediction.pooling import Pooling, choose_tiles
from tira_engine.prediction.result import ModelStamp, Prediction, Score, Status, TileMaps
from tira_engine.prediction.sampling import sampling_interval
from tira_engine.slides.region import Region
from tira_engine.tasks import TASKS
from tira_engine.topology.descriptors import describe, interface_measures

_NOT_FINITE = Note(
    "not_finite",
    "Some of the features are not finite numbers, as happens when an encoder overflows or its "
    "weights are damaged. Embed the slide again, in exact precision.",
)


def score_bag(
    bag: Bag,
    model: Model,
    min_tumor_mm2: float | None = None,
    *,
    tumor: Region | None = None,
    organ: str | None = None,
) -> Prediction:
    """Score a bag. Where no tumor is found there is no score, but still a tissue map.

    `min_tumor_mm2` overrides the model's limit, and 0 turns the check for tumor off. `tumor` is a
    person's outline, which overrules the tissue classifier. `organ` decides on the call.
    """
    model.card.recipe.require_same(bag.recipe, of=bag.name, needed_by="this model")
    return for_organ(_unscored_or_scored(bag, model, min_tumor_mm2, tumor), organ)


def _unscored_or_scored(
    bag: Bag, model: Model, min_tumor_mm2: float | None, outline: Region | None
) -> Prediction:
    blank = Prediction(
        bag.name,
        Status.NOT_ASSESSABLE,
        ModelStamp.of(model.card),
        notes=tuple(bag_notes(bag)),
        tiling=bag.tiling,
        precision=bag.precision,
        is_outlined=outline is not None,
        outline=outline and on_plane_of(bag, outline),
    )
    if not bag.tiling.count:
        return replace(blank, notes=(Note("no_tiles", "No tile was embedded."), *blank.notes))
    if not np.isfinite(bag.features).all():
        return replace(blank, notes=(_NOT_FINITE, *blank.notes))
    maps, descriptors = _tissue_maps(bag, model)
    if reason := unfamiliarity(bag, model):
        # The classes of loose tiles are kept for inspection; on a slide they would mislead.
        maps = maps if bag.tiling.files else TileMaps()
        return replace(blank, notes=(reason, *blank.notes), maps=maps)
    pooling = choose_tiles(bag, maps.probabilities, model, min_tumor_mm2, outline)
    mapped = replace(
        blank,
        maps=replace(maps, pooled=pooling.pooled, tumor=pooling.tumor),
        descriptors=descriptors | interface_measures(maps.interface, None, None),
        tumor_mm2=pooling.tumor_mm2,
    )
    if pooling.refusal:
        return replace(mapped, notes=(pooling.refusal, *mapped.notes))
    return _scored(mapped, bag, model, pooling)


def _scored(mapped: Prediction, bag: Bag, model: Model, pooling: Pooling) -> Prediction:
    pooled = pooling.pooled
    output = run_ensemble(model, bag.features[pooled])
    if not np.isfinite(output.folds).all():
        raise TiraError(f"The features of {bag.name} are far outside what the model can take.")
    maps = replace(
        mapped.maps,
        attention=_spread(output.attention, pooled),
        evidence=None if output.evidence is None else _spread(output.evidence, pooled),
    )
    guard = training_note(model.card.training, bag.name)
    return replace(
        mapped,
        status=Status.OK,
        notes=(*mapped.notes, *pooling.notes, *([guard] if guard else [])),
        trained_on=guard is not None and guard.code == "trained_on",
        scores={score.task: score for score in _scores(output, model, bag, pooled)},
        descriptors={
            **mapped.descriptors,
            **interface_measures(maps.interface, maps.attention, pooled),
        },
        maps=maps,
    )


def _tissue_maps(bag: Bag, model: Model) -> tuple[TileMaps, dict[str, float]]:
    if model.tissue is None:
        return TileMaps(), {}
    probabilities = model.tissue.classifier.probabilities(bag.features)
    topology = describe(probabilities, bag.tiling.topology_xy)
    return TileMaps(probabilities, interface=topology.interface), dict(topology.descriptors)


def _spread(values: Floats, pooled: Flags) -> Floats:
    """Values of the pooled tiles as values of all tiles, with 0 for the others."""
    spread = np.zeros((len(pooled), *values.shape[1:]))
    spread[pooled] = values
    return spread


def _scores(output: EnsembleOutput, model: Model, bag: Bag, pooled: Flags) -> Iterator[Score]:
    share_seen = bag.tiling.count / bag.tiling.total
    if model.tissue and model.tissue.card.focus_confidence:
        # Stray tiles are dropped only at the end, so even a nearly whole sample can still move.
        share_seen = min(share_seen, 0.5)
    for task, card in model.card.tasks.items():
        column = TASKS.index(task)
        folds = output.folds[:, column]
        interval = (0.0, 1.0) if bag.tiling.is_partial else None
        if interval and output.evidence is not None:
            interval = sampling_interval(
                float(folds.mean()),
                output.evidence[:, column],
                output.attention,
                bag.field_numbers()[pooled],
                share_seen,
            )
        rule_out = card.rule_out.threshold if card.rule_out else None
        yield Score(task, tuple(folds.tolist()), card.threshold, interval, rule_out)

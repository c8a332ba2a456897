"""From a bag to a result: check it, choose the tiles to pool, score them and describe them."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from tira_engine.bags.bag import Bag
from tira_engine.bags.subset import on_plane_of
from tira_engine.cohorts.trained_on import training_note
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.models.folder import Model, load_model
from tira_engine.prediction.calls import for_organ
from tira_engine.prediction.checks import bag_notes, unfamiliarity
from tira_engine.prediction.ensemble import EnsembleOutput, run_ensemble
from tira_engine.prediction.pieces import microarray_refusal, piece_notes, pooled_pieces
from tira_engine.prediction.pooling import Pooling, choose_tiles
from tira_engine.prediction.result import ModelInfo, Prediction, Status, TileMaps
from tira_engine.prediction.sampling import sampling_interval
from tira_engine.prediction.score import Score
from tira_engine.slides.region import Region, read_tumor
from tira_engine.topology.descriptors import (
    describe_part,
    interface_measures,
    interface_measures_of_part,
    specimen_of,
)
from tira_engine.topology.layout import Layout

_NOT_FINITE = Note(
    "not_finite",
    "Some of the features are not finite numbers, or are too large to compute with, as happens "
    "when an encoder overflows. Embed the slide again, in exact precision.",
)


def score_bag(
    bag: Bag,
    model: Model | Path | str | None = None,
    min_tumor_mm2: float | None = None,
    *,
    tumor: Region | Path | str | None = None,
    organ: str | None = None,
) -> Prediction:
    """Score a bag of tile features.

    Args:
        bag: The features, from `embed`, `read_bag` or `Bag.from_arrays`.
        model: A loaded model or its folder; by default the starter model. To score many bags,
            load it once with `load_model`.
        min_tumor_mm2: The least tumor that gets a score, in place of the model's own limit. 0
            turns the check for tumor off.
        tumor: A person's outline of the tumor, or a GeoJSON file with one. The tiles inside it
            are pooled, whatever the tissue classifier says.
        organ: "colorectal", "gastric", "endometrial" or "other". Outside the model's own organs
            there is a score but no call. By default the model's own is assumed.

    Returns:
        The result. If the bag is unfit to score, as when no tumor is found, its status is
            "not_assessable" and its `reason` says why.

    Raises:
        TiraError: If the features were not made with the model's recipe, or the model, the
            outline or the organ cannot be used.
    """
    model = as_model(model)
    model.card.recipe.require_same(bag.recipe, of=bag.name, needed_by="this model")
    return for_organ(_checked_and_scored(bag, model, min_tumor_mm2, as_outline(tumor)), organ)


def as_model(model: Model | Path | str | None) -> Model:
    return model if isinstance(model, Model) else load_model(model)


def as_outline(tumor: Region | Path | str | None) -> Region | None:
    return read_tumor(tumor) if isinstance(tumor, Path | str) else tumor


def _checked_and_scored(
    bag: Bag, model: Model, min_tumor_mm2: float | None, outline: Region | None
) -> Prediction:
    blank = Prediction(
        bag.name,
        Status.NOT_ASSESSABLE,
        ModelInfo.of(model.card),
        notes=tuple(bag_notes(bag)),
        tiling=bag.tiling,
        precision=bag.precision,
        is_outlined=outline is not None,
        outline=outline and on_plane_of(bag, outline),
    )
    if not bag.tiling.count:
        return _refused(blank, Note("no_tiles", "No tile was embedded."))
    if not np.isfinite(bag.features).all():
        return _refused(blank, _NOT_FINITE)
    maps = TileMaps(model.tissue.classifier.probabilities(bag.features) if model.tissue else None)
    if maps.probabilities is not None and not np.isfinite(maps.probabilities).all():
        return _refused(blank, _NOT_FINITE)
    if reason := unfamiliarity(bag, model):
        # Tile images keep their classes, so the user can look into them. A map would mislead.
        maps = maps if bag.tiling.files else TileMaps()
        return _refused(replace(blank, maps=maps), reason)
    pooling = choose_tiles(bag, maps.probabilities, model, min_tumor_mm2, outline)
    layout = Layout.of(bag)
    if reason := microarray_refusal(bag, layout, None if outline is None else pooling.pooled):
        return _refused(replace(blank, maps=maps), reason)
    maps = replace(maps, pooled=pooling.pooled, tumor=pooling.tumor)
    result = replace(blank, maps=maps, tumor_mm2=pooling.tumor_mm2)
    if pooling.refusal:
        result = _refused(result, pooling.refusal)
    else:
        result = _scored(result, bag, model, pooling, layout)
    return _described(result, bag, layout)


def _refused(result: Prediction, reason: Note) -> Prediction:
    return replace(result, notes=(reason, *result.notes))


def _scored(
    mapped: Prediction, bag: Bag, model: Model, pooling: Pooling, layout: Layout | None
) -> Prediction:
    pooled = pooling.pooled
    output = run_ensemble(model, bag.features[pooled])
    if not np.isfinite(output.folds).all():
        text = f"The features of {bag.name} are far outside what the model can take."
        raise TiraError(Note("not_finite", text))
    maps = replace(
        mapped.maps,
        attention=_for_all_tiles(output.attention, pooled),
        evidence=None if output.evidence is None else _for_all_tiles(output.evidence, pooled),
    )
    scores = {score.task: score for score in _scores(output, model, bag, pooled)}
    pieces = pooled_pieces(bag, layout, pooled, model)
    notes = (*mapped.notes, *pooling.notes, *piece_notes(pieces, scores))
    guard = training_note(model.card.training, bag.name)
    return replace(
        mapped,
        status=Status.OK,
        notes=(*notes, guard) if guard else notes,
        trained_on=guard is not None and guard.code == "trained_on",
        scores=scores,
        pieces=tuple(pieces),
        maps=maps,
    )


def _described(result: Prediction, bag: Bag, layout: Layout | None) -> Prediction:
    """The result with the descriptors of its specimen, and with the interface."""
    maps, notes = result.maps, result.notes
    if maps.probabilities is None:
        return replace(result, descriptors=interface_measures(None, None, None))
    specimen = specimen_of(layout, maps.probabilities, result.tissues)
    topology = describe_part(maps.probabilities, bag.tiling.topology_xy, specimen, result.tissues)
    measures = interface_measures_of_part(topology, maps.attention, maps.pooled, specimen)
    if area_mm2 := bag.area_mm2(~specimen):
        text = (
            f"The descriptors leave out {area_mm2:.2f} mm2 of tissue that lies apart and holds "
            "little or none of the tumor, as control tissue does."
        )
        notes = (*notes, Note("pieces_not_described", text, area_mm2=area_mm2))
        maps = replace(maps, described=specimen)
    descriptors = {**topology.descriptors, **measures}
    maps = replace(maps, interface=topology.interface)
    return replace(result, descriptors=descriptors, maps=maps, notes=notes)


def _for_all_tiles(values: Floats, pooled: Flags) -> Floats:
    """Values of the pooled tiles as values of all tiles, with 0 for the others."""
    spread = np.zeros((len(pooled), *values.shape[1:]))
    spread[pooled] = values
    return spread


def _scores(output: EnsembleOutput, model: Model, bag: Bag, pooled: Flags) -> Iterator[Score]:
    share_seen = bag.tiling.count / bag.tiling.total
    if model.tissue and model.tissue.card.focus_confidence:
        # Stray tumor tiles are dropped only once the whole slide is read, so the score of a nearly
        # whole sample can still move.
        share_seen = min(share_seen, 0.5)
    for task, card in model.card.tasks.items():
        column = model.card.outputs.index(task)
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
        for_slide, for_patient = card.rule_out_for("slide"), card.rule_out_for("patient")
        yield Score(
            task,
            tuple(folds.tolist()),
            card.threshold,
            interval,
            rule_out=for_slide.threshold if for_slide else None,
            patient_rule_out=for_patient.threshold if for_patient else None,
            patient_threshold=card.patient_threshold,
        )

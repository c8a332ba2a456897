"""Model folders: a JSON card and safetensors files, so that loading one never runs code."""

import functools
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import nn

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.encoders.recipe import Recipe
from tira_engine.models.adapter import Adapter
from tira_engine.models.card import (
    MODEL_FILE,
    STARTER_DIR,
    TISSUE_FILE,
    Card,
    FolderCard,
    ModelCard,
    TissueFolderCard,
    damaged_model,
    read_card,
    read_model_card,
)
from tira_engine.models.methods import build_network
from tira_engine.models.mil import MilNetwork
from tira_engine.models.records import (
    OUT_OF_FOLD_FILE,
    find_records,
    is_public,
    read_rows,
    write_records,
)
from tira_engine.models.tissue_card import TissueCard
from tira_engine.models.tissue_classifier import TissueClassifier
from tira_engine.models.weights import Net, read_weights, write_weights
from tira_engine.storage.files import require_unused, sha256, write_text, writing

_TISSUE, _ADAPTER = "tissue.safetensors", "adapter.safetensors"
# What training leaves to look at. Scoring needs none of these, and none names a patient.
CURVES_FILE, CURVES_PLOT, HELD_OUT_PLOT = "curves.csv", "curves.png", "held_out.png"


@dataclass(frozen=True, eq=False)
class TissueModel:
    """A tissue classifier, as `train_tissue` and `load_tissue_model` give it.

    Attributes:
        recipe: How the features that it classifies must have been made.
        card: Its classes, and the limits that its checks apply.
        classifier: The network.
    """

    recipe: Recipe
    card: TissueCard
    classifier: TissueClassifier

    def __repr__(self) -> str:
        return f"<TissueModel: {', '.join(self.card.tissues.codes)}, on {self.recipe}>"


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model, ready to score: one network for each fold, whose scores are averaged.

    Attributes:
        card: What it predicts, what it was trained on and how well it did.
        tissue: Its tissue classifier, if it has one.
        adapters: Each fold's stage 1. The folds may share one.
        folds: Each fold's stage 2.
        folder: Where it is stored.
    """

    card: ModelCard
    tissue: TissueModel | None
    adapters: tuple[Adapter, ...]
    folds: tuple[MilNetwork, ...]
    folder: Path

    def __repr__(self) -> str:
        card = self.card
        return f"<Model {card.name}: {card.method} for {', '.join(card.tasks)}, on {card.recipe}>"


def _write_folder(
    folder: Path, card_file: str, card: Card, networks: Mapping[str, nn.Module]
) -> Card:
    folder.mkdir()
    for name, network in networks.items():
        write_weights(network, folder / name)
    hashes = {name: sha256(folder / name) for name in networks}
    card = card.model_copy(update={"weights": hashes})
    _write_card(card, folder / card_file)
    return card


def _write_card(card: FolderCard, path: Path) -> None:
    write_text(path, card.model_dump_json(indent=1) + "\n")


def _checked(network: Net, folder: Path, card: FolderCard, name: str) -> Net:
    path = folder / name
    if not path.is_file():
        raise damaged_model(path, "is missing, so the model is incomplete. Copy it again.")
    if sha256(path) != card.weights.get(name):
        raise damaged_model(path, "is damaged or belongs to another model. Copy the folder again.")
    return read_weights(network, path)


def save_tissue_model(tissue: TissueModel, folder: Path | str) -> None:
    """Write a tissue classifier to a folder. Raises `TiraError` if the folder holds anything."""
    require_unused(folder := Path(folder))
    card = TissueFolderCard(recipe=tissue.recipe, tissue=tissue.card)
    with writing(folder) as draft:
        _write_folder(draft, TISSUE_FILE, card, {_TISSUE: tissue.classifier})


def load_tissue_model(folder: Path | str) -> TissueModel:
    """Load a tissue classifier.

    Args:
        folder: One that `save_tissue_model` or `tira train-tissue` wrote, or a model folder.

    Raises:
        TiraError: If the folder has no classifier, or is damaged.
    """
    folder = Path(folder)
    card: ModelCard | TissueFolderCard
    if (folder / MODEL_FILE).is_file():
        card = read_model_card(folder)
    else:
        card = read_card(folder / TISSUE_FILE, TissueFolderCard)
    if card.tissue is None:
        text = f"The model in {folder} has no tissue classifier."
        raise TiraError(Note("model_without_tissue", text, folder=str(folder)))
    blank = TissueClassifier(
        card.recipe.width, len(card.tissue.classes), tells_adenoma=card.tissue.tells_adenoma
    )
    classifier = _checked(blank, folder, card, _TISSUE)
    return TissueModel(card.recipe, card.tissue, classifier)


def save_model(model: Model, out_of_fold: pd.DataFrame, reports: Path) -> None:
    """Write the model's folder, with the curves and plots in `reports`, and its records."""
    require_unused(model.folder)
    networks: dict[str, nn.Module] = dict(
        zip(_adapter_files(model.card), model.adapters, strict=True)
    )
    networks |= {_fold_file(index): fold for index, fold in enumerate(model.folds)}
    if model.tissue is not None:
        networks[_TISSUE] = model.tissue.classifier
    with writing(model.folder) as draft:
        card = _write_folder(draft, MODEL_FILE, model.card, networks)
        _copy_reports(reports, draft)
        write_records(out_of_fold, model.folder, card.weights_id)


def _copy_reports(source: Path, folder: Path) -> None:
    for name in (CURVES_FILE, CURVES_PLOT, HELD_OUT_PLOT):
        if (source / name).is_file():
            shutil.copyfile(source / name, folder / name)


def copy_model(source: Path, card: ModelCard, folder: Path) -> None:
    """A copy of a model folder under a changed card, with a copy of its records beside it."""
    require_unused(folder)
    rows = _records_of(source, read_model_card(source))
    with writing(folder) as draft:
        draft.mkdir()
        for name in card.weights:
            shutil.copyfile(source / name, draft / name)
        _copy_reports(source, draft)
        _write_card(card, draft / MODEL_FILE)
        if rows is not None:
            _save_records(rows, folder, card)


def clean_model(folder: Path | str) -> bool:
    """Move patients' ids out of a model folder into the records beside it, so it can be shared.

    Releases up to 0.4.0 kept them inside. The weights, thresholds and model id do not change.

    Returns:
        Whether there was anything to move.
    """
    folder = Path(folder)
    stored, inside = read_card(folder / MODEL_FILE, ModelCard), folder / OUT_OF_FOLD_FILE
    if all(map(is_public, stored.training.patients)) and not inside.exists():
        return False
    rows = _records_of(folder, stored)
    assert rows is not None
    # In this order, a kill between two steps loses nothing.
    _save_records(rows, folder, stored)
    _write_card(stored, folder / MODEL_FILE)
    inside.unlink(missing_ok=True)
    return True


def _records_of(folder: Path, card: ModelCard) -> pd.DataFrame | None:
    """A row for each training patient who is named in the records, or still inside the folder."""
    inside = folder / OUT_OF_FOLD_FILE
    beside = find_records(folder, card.name, card.weights_id)
    rows = read_rows(inside) if inside.is_file() else beside
    listed = set() if rows is None else set(rows["patient"])
    others = [name for name in card.training.patients if name not in listed and not is_public(name)]
    if not others:
        return rows
    return pd.concat([rows, pd.DataFrame({"slide": others, "patient": others})])


def _save_records(rows: pd.DataFrame, folder: Path, card: ModelCard) -> None:
    """Write records that were read elsewhere. If they have no thresholds, the card's apply."""
    thresholds = {f"{task}_threshold": one.threshold for task, one in card.tasks.items()}
    missing = {column: value for column, value in thresholds.items() if column not in rows}
    write_records(rows.assign(**missing), folder, card.weights_id)


def load_model(folder: Path | str | None = None) -> Model:
    """Load a model, and check each weight file against its card.

    Args:
        folder: A model folder, or None for the starter model.

    Raises:
        TiraError: If the folder is no model, is incomplete or damaged, or is from a newer release.
    """
    folder = Path(folder or STARTER_DIR)
    card = read_model_card(folder)
    adapter_files = _adapter_files(card)
    if len(card.weights) != card.folds + len(set(adapter_files)) + (card.tissue is not None):
        raise damaged_model(
            folder / MODEL_FILE, "is damaged: its weights are not those it describes."
        )
    width, targets = card.recipe.width, len(card.stage1_targets)
    # Building networks draws random numbers, which must not disturb a caller's seeded work.
    with torch.random.fork_rng(devices=[]):
        loaded = {
            name: _checked(Adapter(width, targets, steady=card.is_steady), folder, card, name)
            for name in dict.fromkeys(adapter_files)
        }
        adapters = tuple(loaded[name] for name in adapter_files)
        blanks = (
            build_network(card.method, width, len(card.outputs), biology=targets > 0)
            for _ in range(card.folds)
        )
        folds = tuple(
            _checked(blank, folder, card, _fold_file(index)) for index, blank in enumerate(blanks)
        )
        tissue = load_tissue_model(folder) if card.tissue else None
    return Model(card, tissue, adapters, folds, folder.resolve())


def model_of(folder: Path | str | None, card: ModelCard) -> Model:
    """The model whose card was read from this folder. The last one stays loaded."""
    return _model_of(folder, card.model_dump_json(), card.training.patients)


@functools.lru_cache(maxsize=1)
def _model_of(folder: Path | str | None, card_json: str, _patients: tuple[str, ...]) -> Model:
    """`_patients` is only part of the cache's key, since the JSON leaves private ids out."""
    model = load_model(folder)
    if model.card.model_dump_json() != card_json:
        text = f"The model in {folder} has changed since it was loaded. Load it again."
        raise TiraError(Note("model_changed", text, folder=str(folder)))
    return model


def _adapter_files(card: ModelCard) -> list[str]:
    """The file of each fold's adapter."""
    if card.stage1_by_fold:
        return [f"adapter_{index + 1}.safetensors" for index in range(card.folds)]
    return [_ADAPTER] * card.folds


def _fold_file(index: int) -> str:
    return f"fold_{index + 1}.safetensors"

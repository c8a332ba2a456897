"""Model folders: a JSON card and safetensors files, so that loading one never runs code."""

import functools
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from tira_engine.core.errors import TiraError
from tira_engine.encoders.recipe import Recipe
from tira_engine.models.adapter import Adapter
from tira_engine.models.card import (
    FORMAT_VERSION,
    MODEL_FILE,
    STARTER_DIR,
    TISSUE_FILE,
    Card,
    FolderCard,
    ModelCard,
    TissueCard,
    TissueFolderCard,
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
from tira_engine.models.tissue_classifier import TissueClassifier
from tira_engine.storage.files import require_unused, sha256, write_text, writing

_TISSUE, _ADAPTER = "tissue.safetensors", "adapter.safetensors"
Net = TypeVar("Net", bound=nn.Module)


@dataclass(frozen=True, eq=False)
class TissueModel:
    recipe: Recipe
    card: TissueCard
    classifier: TissueClassifier


@dataclass(frozen=True, eq=False)
class Model:
    """A fold ensemble, ready to score. Each fold has an adapter, which may be the same for all."""

    card: ModelCard
    tissue: TissueModel | None
    adapters: tuple[Adapter, ...]
    folds: tuple[MilNetwork, ...]

    @property
    def adapter(self) -> Adapter:
        """The first fold's, which is every fold's unless the card says `stage1_by_fold`."""
        return self.adapters[0]


def finished(network: Net) -> Net:
    """Freeze a network, with its matrices rounded to the half precision they are stored in.

    Rounding here, and not on saving, means that the model evaluated is the model shipped.
    """
    for tensor in network.state_dict().values():
        if tensor.ndim > 1:
            tensor.copy_(tensor.half())
    return network.cpu().eval().requires_grad_(False)


def write_weights(network: nn.Module, path: Path) -> None:
    state = network.state_dict()
    stored = {key: (t.half() if t.ndim > 1 else t).contiguous() for key, t in state.items()}
    with writing(path) as draft:
        draft.write_bytes(save(stored))


def read_weights(network: Net, path: Path) -> Net:
    try:
        network.load_state_dict(load_file(path))
    except (SafetensorError, RuntimeError) as error:
        raise TiraError(f"{path} is damaged, or does not fit the model's card.") from error
    if not all(tensor.isfinite().all() for tensor in network.state_dict().values()):
        raise TiraError(f"{path} holds weights that are not finite. Train the model again.")
    return network.eval().requires_grad_(False)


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
    card = card.model_copy(update={"format_version": FORMAT_VERSION})
    write_text(path, card.model_dump_json(indent=1) + "\n")


def _checked(network: Net, folder: Path, card: FolderCard, name: str) -> Net:
    path = folder / name
    if not path.is_file():
        raise TiraError(f"The model in {folder} is incomplete: {name} is missing. Copy it again.")
    if sha256(path) != card.weights.get(name):
        raise TiraError(f"{path} is damaged or belongs to another model. Copy the folder again.")
    return read_weights(network, path)


def save_tissue_model(tissue: TissueModel, folder: Path) -> None:
    require_unused(folder)
    card = TissueFolderCard(recipe=tissue.recipe, tissue=tissue.card)
    with writing(folder) as draft:
        _write_folder(draft, TISSUE_FILE, card, {_TISSUE: tissue.classifier})


def load_tissue_model(folder: Path | str) -> TissueModel:
    """The classifier written by `tira train-tissue`, or the one inside a model folder."""
    folder = Path(folder)
    card: ModelCard | TissueFolderCard
    if (folder / MODEL_FILE).is_file():
        card = read_model_card(folder)
    else:
        card = read_card(folder / TISSUE_FILE, TissueFolderCard)
    if card.tissue is None:
        raise TiraError(f"The model in {folder} has no tissue classifier.")
    blank = TissueClassifier(card.recipe.width, tells_adenoma=card.tissue.tells_adenoma)
    classifier = _checked(blank, folder, card, _TISSUE)
    return TissueModel(card.recipe, card.tissue, classifier)


def save_model(model: Model, folder: Path, out_of_fold: pd.DataFrame) -> None:
    """Write the model folder, and the table that names its patients beside it."""
    require_unused(folder)
    networks: dict[str, nn.Module] = dict(
        zip(_adapter_files(model.card), model.adapters, strict=True)
    )
    networks |= {_fold_file(index): fold for index, fold in enumerate(model.folds)}
    if model.tissue is not None:
        networks[_TISSUE] = model.tissue.classifier
    with writing(folder) as draft:
        _save_records(out_of_fold, folder, _write_folder(draft, MODEL_FILE, model.card, networks))


def copy_model(source: Path, card: ModelCard, folder: Path) -> None:
    """A copy of a model folder under a changed card, with a copy of its records beside it."""
    require_unused(folder)
    rows = _records_of(source, read_model_card(source))
    with writing(folder) as draft:
        draft.mkdir()
        for name in card.weights:
            shutil.copyfile(source / name, draft / name)
        _write_card(card, draft / MODEL_FILE)
        if rows is not None:
            _save_records(rows, folder, card)


def clean_model(folder: Path | str) -> bool:
    """Move the patients' ids out of a folder of format 1 to 3, into the records beside it.

    The weights and thresholds stay, and so does the model's id. False if there was nothing to move.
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
    """A row for each training patient whom the records, an old table or an old card names."""
    inside = folder / OUT_OF_FOLD_FILE
    beside = find_records(folder, card.name, card.weights_id)
    rows = read_rows(inside) if inside.is_file() else beside
    listed = set() if rows is None else set(rows["patient"])
    others = [name for name in card.training.patients if name not in listed and not is_public(name)]
    if not others:
        return rows
    return pd.concat([rows, pd.DataFrame({"slide": others, "patient": others})])


def _save_records(rows: pd.DataFrame, folder: Path, card: ModelCard) -> None:
    """The tables of formats 1 to 3 lack the thresholds, which were then the card's."""
    thresholds = {f"{task}_threshold": one.threshold for task, one in card.tasks.items()}
    missing = {column: value for column, value in thresholds.items() if column not in rows}
    write_records(rows.assign(**missing), folder, card.weights_id)


def load_model(folder: Path | str | None = None) -> Model:
    """The fold ensemble in a folder, or the starter model."""
    folder = Path(folder or STARTER_DIR)
    card = read_model_card(folder)
    adapter_files = _adapter_files(card)
    if len(card.weights) != card.folds + len(set(adapter_files)) + (card.tissue is not None):
        raise TiraError(
            f"{folder / MODEL_FILE} is damaged: its weights are not those it describes."
        )
    width, targets = card.recipe.width, len(card.stage1_targets)
    # Building networks draws random numbers, which must not disturb a caller's seeded work.
    with torch.random.fork_rng(devices=[]):
        loaded = {
            name: _checked(Adapter(width, targets, steady=card.is_steady), folder, card, name)
            for name in dict.fromkeys(adapter_files)
        }
        adapters = tuple(loaded[name] for name in adapter_files)
        blanks = (build_network(card.method, width, biology=targets > 0) for _ in range(card.folds))
        folds = tuple(
            _checked(blank, folder, card, _fold_file(index)) for index, blank in enumerate(blanks)
        )
        return Model(card, load_tissue_model(folder) if card.tissue else None, adapters, folds)


def model_of(folder: Path | str | None, card: ModelCard) -> Model:
    """The model whose card was read from this folder. The last one stays loaded."""
    return _model_of(folder, card.model_dump_json(), card.training.patients)


@functools.lru_cache(maxsize=1)
def _model_of(folder: Path | str | None, card_json: str, _patients: tuple[str, ...]) -> Model:
    """The patients are no part of the JSON, but a model is loaded again when they change."""
    model = load_model(folder)
    if model.card.model_dump_json() != card_json:
        raise TiraError(f"The model in {folder} has changed since it was loaded. Load it again.")
    return model


def _adapter_files(card: ModelCard) -> list[str]:
    """The file of each fold's adapter."""
    if card.stage1_by_fold:
        return [f"adapter_{index + 1}.safetensors" for index in range(card.folds)]
    return [_ADAPTER] * card.folds


def _fold_file(index: int) -> str:
    return f"fold_{index + 1}.safetensors"

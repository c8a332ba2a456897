"""Model folders: a JSON card and safetensors files, so that loading one never runs code."""

import functools
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from tira_engine.encoders.recipe import Recipe
from tira_engine.errors import TiraError
from tira_engine.files import require_unused, sha256, writing
from tira_engine.models.adapter import Adapter
from tira_engine.models.card import (
    FORMAT_VERSION,
    MODEL_FILE,
    OUT_OF_FOLD_FILE,
    STARTER_DIR,
    TISSUE_FILE,
    FolderCard,
    ModelCard,
    TissueCard,
    TissueFolderCard,
    read_card,
    read_model_card,
)
from tira_engine.models.methods import build_network
from tira_engine.models.mil import MilNetwork
from tira_engine.models.tissue_classifier import TissueClassifier

_TISSUE, _ADAPTER = "tissue.safetensors", "adapter.safetensors"
Net = TypeVar("Net", bound=nn.Module)


@dataclass(frozen=True, eq=False)
class TissueModel:
    recipe: Recipe
    card: TissueCard
    classifier: TissueClassifier


@dataclass(frozen=True, eq=False)
class Model:
    """A fold ensemble, ready to score."""

    card: ModelCard
    tissue: TissueModel | None
    adapter: Adapter
    folds: tuple[MilNetwork, ...]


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
    folder: Path, card_file: str, card: FolderCard, networks: Mapping[str, nn.Module]
) -> None:
    folder.mkdir()
    for name, network in networks.items():
        write_weights(network, folder / name)
    hashes = {name: sha256(folder / name) for name in networks}
    _write_card(card.model_copy(update={"weights": hashes}), folder / card_file)


def _write_card(card: FolderCard, path: Path) -> None:
    card = card.model_copy(update={"format_version": FORMAT_VERSION})
    path.write_text(card.model_dump_json(indent=1) + "\n", encoding="utf-8")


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


def save_model(model: Model, folder: Path, out_of_fold: Path) -> None:
    require_unused(folder)
    networks: dict[str, nn.Module] = {_ADAPTER: model.adapter}
    networks |= {_fold_file(index): fold for index, fold in enumerate(model.folds)}
    if model.tissue is not None:
        networks[_TISSUE] = model.tissue.classifier
    with writing(folder) as draft:
        _write_folder(draft, MODEL_FILE, model.card, networks)
        shutil.copyfile(out_of_fold, draft / OUT_OF_FOLD_FILE)


def copy_model(source: Path, card: ModelCard, folder: Path) -> None:
    """A copy of a model folder under a changed card."""
    require_unused(folder)
    with writing(folder) as draft:
        draft.mkdir()
        for name in (*card.weights, OUT_OF_FOLD_FILE):
            if (source / name).is_file():
                shutil.copyfile(source / name, draft / name)
        _write_card(card, draft / MODEL_FILE)


def load_model(folder: Path | str | None = None) -> Model:
    """The fold ensemble in a folder, or the starter model."""
    folder = Path(folder or STARTER_DIR)
    card = read_model_card(folder)
    if len(card.weights) != card.folds + 1 + (card.tissue is not None):
        raise TiraError(
            f"{folder / MODEL_FILE} is damaged: its weights are not those it describes."
        )
    width, targets = card.recipe.width, len(card.stage1_targets)
    # Building networks draws random numbers, which must not disturb a caller's seeded work.
    with torch.random.fork_rng(devices=[]):
        adapter = _checked(Adapter(width, targets, steady=card.is_steady), folder, card, _ADAPTER)
        blanks = (build_network(card.method, width, biology=targets > 0) for _ in range(card.folds))
        folds = tuple(
            _checked(blank, folder, card, _fold_file(index)) for index, blank in enumerate(blanks)
        )
        return Model(card, load_tissue_model(folder) if card.tissue else None, adapter, folds)


def model_of(folder: Path | str | None, card: ModelCard) -> Model:
    """The model whose card was read from this folder. The last one stays loaded."""
    return _model_of(folder, card.model_dump_json())


@functools.lru_cache(maxsize=1)
def _model_of(folder: Path | str | None, card_json: str) -> Model:
    model = load_model(folder)
    if model.card.model_dump_json() != card_json:
        raise TiraError(f"The model in {folder} has changed since it was loaded. Load it again.")
    return model


def _fold_file(index: int) -> str:
    return f"fold_{index + 1}.safetensors"

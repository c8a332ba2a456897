"""Writing a bag with its recipe to a feature file, and reading ours or another tool's."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from pydantic import TypeAdapter

from tira_engine.bags import foreign
from tira_engine.bags.bag import Bag
from tira_engine.bags.stored_tiling import read_tiling, write_with_tiling
from tira_engine.encoders.recipe import Recipe
from tira_engine.encoders.statement import StatedRecipe
from tira_engine.storage import container

_TENSOR_SUFFIXES = (".pt", ".pth")
FEATURE_SUFFIXES = (".h5", ".hdf5", *_TENSOR_SUFFIXES)
FEATURE_FILE = container.Kind("feature", 1)


def write_bag(bag: Bag, path: Path | str, origin: str = "") -> None:
    """Write a bag as a feature file, whole or not at all. A file that is there is replaced.

    Args:
        bag: What to write. Its name is not stored: `read_bag` names a bag after its file.
        path: Where to write it, usually ending in `.h5`.
        origin: A run's record of the input and the work behind the file. Leave it empty.
    """
    header = {"recipe": asdict(bag.recipe), "precision": bag.precision, "refusal": bag.refusal}
    header[container.ORIGIN] = origin
    arrays: dict[str, Any] = {"features": bag.features, "views": bag.views}
    if bag.tiling.is_partial:
        arrays["unread"] = bag.tiling.unread
    write_with_tiling(Path(path), FEATURE_FILE, header, bag.tiling, arrays)


def read_bag(path: Path | str, stated: StatedRecipe | None = None) -> Bag:
    """Read a feature file: TIRA's, CLAM's, TRIDENT's, STAMP's, or a `.pt` tensor.

    Args:
        path: The file.
        stated: How the features were made, for another tool's file that does not record it.

    Returns:
        The bag, named after the file, with (N, width) float32 features.

    Raises:
        TiraError: The file is missing or damaged, or its recipe is neither recorded nor stated,
            or contradicts what is stated.
    """
    path, stated = Path(path), stated or StatedRecipe()
    if path.suffix.lower() in _TENSOR_SUFFIXES:
        return foreign.foreign_bag(foreign.read_pt(path), path, stated)
    with container.opened(path, FEATURE_FILE) as file:
        if container.HEADER not in file.attrs:
            return foreign.foreign_bag(foreign.read_hdf5(file), path, stated)
        bag = _own_bag(file, path.stem)
    if not stated.layouts:
        stated.require_agreement(StatedRecipe.of(bag.recipe), path.name)
    return bag


def _own_bag(file: h5py.File, name: str) -> Bag:
    header = container.read_header(file, FEATURE_FILE)
    tiling = read_tiling(file, header)
    if (unread := container.read_array(file, "unread")) is not None:
        tiling = replace(tiling, unread=unread.reshape(-1, 2))
    bag = Bag(
        name=name,
        features=container.read_array(file, "features").astype(np.float32, copy=False),
        recipe=TypeAdapter(Recipe).validate_python(header["recipe"]),
        tiling=tiling,
        precision=header["precision"],
        views=container.read_array(file, "views"),
        refusal=header["refusal"],
    )
    for array in (bag.features[None], bag.views):
        if array is not None and array.shape[1:] != (bag.tiling.count, bag.recipe.width):
            raise ValueError(f"its features have the shape {array.shape[1:]}")
        if array is not None and not np.isfinite(array).all():
            raise ValueError("some of its features are not finite")
    return bag

"""Our feature file: one bag, with the recipe that made it."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from tira_engine.bags import container
from tira_engine.bags.bag import Bag
from tira_engine.encoders.recipe import Recipe
from tira_engine.errors import TiraError

FEATURE_SUFFIXES = (".h5",)
_KIND = "feature"


def write_bag(bag: Bag, path: Path | str) -> None:
    header = {"recipe": asdict(bag.recipe), "precision": bag.precision, "refusal": bag.refusal}
    arrays = {"features": bag.features, "views": bag.views}
    container.write_container(Path(path), _KIND, header, bag.tiling, arrays)


def read_bag(path: Path | str) -> Bag:
    path = Path(path)
    with container.opened(path, _KIND) as file:
        if container.HEADER not in file.attrs:
            raise TiraError(
                f"{path.name} does not record how its features were made. Write it with "
                "`tira embed`."
            )
        header = container.read_header(file, _KIND)
        bag = Bag(
            name=path.stem,
            features=container.read_array(file, "features").astype(np.float32, copy=False),
            recipe=TypeAdapter(Recipe).validate_python(header["recipe"]),
            tiling=container.read_tiling(file, header),
            precision=header["precision"],
            views=container.read_array(file, "views"),
            refusal=header["refusal"],
        )
        _require_sound(bag)
    return bag


def _require_sound(bag: Bag) -> None:
    for array in (bag.features[None], bag.views):
        if array is not None and array.shape[1:] != (bag.tiling.count, bag.recipe.width):
            raise ValueError(f"its features have the shape {array.shape[1:]}")
        if array is not None and not np.isfinite(array).all():
            raise ValueError("some of its features are not finite")

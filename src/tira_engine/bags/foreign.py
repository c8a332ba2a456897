"""The feature files of CLAM, TRIDENT, STAMP and the UNI2-h release, and `.pt` tensors."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tira_engine.bags.arrays import checked_coordinates, checked_features, step_of
from tira_engine.bags.bag import Bag, Tiling
from tira_engine.core.arrays import Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.encoders.recipe import UNKNOWN, USUAL_MPP
from tira_engine.encoders.statement import (
    CLAM_FEEDING,
    STAMP_FEEDING,
    Feeding,
    StatedRecipe,
    complete_recipe,
)
from tira_engine.storage.container import MAX_ARRAY_BYTES, read_array
from tira_engine.storage.places import file_name

# Encoders that these tools pool by the class token alone, at this width, where we do not.
_CLASS_TOKEN_WIDTHS = {"virchow2": 1280, "midnight": 1536}
_STAMP_TILE_PX = 224
_UM_PER_PX_AT_1X = 10.0
# STAMP 1 swapped x and y whenever it resumed a slide, and its files do not say whether it did.
STAMP_1 = "STAMP 1"


@dataclass(frozen=True, eq=False)
class ForeignFile:
    """What another tool's file holds, before it is checked. `layout` names the tool.

    `xy` is in level-0 pixels, or in microns if `is_in_um`. `tile_px` is 0 if it is not recorded.
    """

    layout: str
    features: Any
    xy: Any = None
    tile_px: int = 0
    is_in_um: bool = False
    recorded: StatedRecipe = field(default_factory=StatedRecipe)
    feeding: Feeding = field(default_factory=Feeding)


def read_hdf5(file: h5py.File) -> ForeignFile:
    """Read another tool's file. Its content tells which tool, since all name their files alike."""
    xy = read_array(file, "coords")
    if "feats" in file or "patch_embeddings" in file:
        return _from_stamp(file, xy)
    if "features" not in file:
        held = "tile positions but no features" if xy is not None else "no features"
        text = (
            f"{Path(file.filename).name} holds {held}. Give the files that feature extraction "
            "wrote: CLAM's are in h5_files, and TRIDENT's in features_<encoder>."
        )
        raise TiraError(Note("bad_features", text, name=Path(file.filename).name))
    features = read_array(file, "features")
    if features.ndim == 3:
        return ForeignFile("UNI2-h release", features, xy)
    about = {} if xy is None else dict(file["coords"].attrs)
    encoder = _encoder(file["features"].attrs.get("encoder"))
    if "patch_size_level0" in about:
        return _from_trident(features, xy, about, encoder)
    tile_px = round(about.get("patch_size", 0) * np.ravel(about.get("downsample", 0))[0])
    # CLAM's own features have no attributes. These are TRIDENT's, at CLAM's positions.
    feeding = Feeding() if "patch_size" in about or encoder else CLAM_FEEDING
    return ForeignFile("CLAM", features, xy, int(tile_px), False, StatedRecipe(encoder), feeding)


def _from_trident(
    features: Any, xy: Any, about: dict[str, Any], encoder: str | None
) -> ForeignFile:
    # True microns are not stored, so this is the nominal field: 256 px at 20x are 128 um.
    mpp, side_px = _UM_PER_PX_AT_1X / float(about["target_magnification"]), int(about["patch_size"])
    recorded = StatedRecipe(encoder, round(side_px * mpp, 1))
    # Tiles of a 20x scan are enlarged by us too. Coarser ones lack detail that ours have.
    feeding = Feeding(side_px, enlarges=True, is_recorded=True) if mpp > USUAL_MPP else Feeding()
    tile_px = int(about["patch_size_level0"])
    return ForeignFile("TRIDENT", features, xy, tile_px, False, recorded, feeding)


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _encoder(value: Any) -> str | None:
    # Some versions of STAMP end the name with a hash of their own code.
    name = re.sub(r"-[0-9a-f]{8}$", "", _text(value).lower())
    # The path of a weight file would carry its user's folders into model cards and reports.
    if re.match(r"[/\\~.]|[a-z]:[/\\]|.*/.*/|.*\\", name):
        name = file_name(name)
    return None if name in ("none", "") else name


def _from_stamp(file: h5py.File, xy: Any) -> ForeignFile:
    about, path = dict(file.attrs), Path(file.filename)
    if (kind := _text(about.get("feat_type", "tile"))) != "tile":
        text = f"{path.name} holds features of a whole {kind}. Give those of its tiles."
        raise TiraError(Note("bad_features", text, name=path.name))
    features = read_array(file, "feats" if "feats" in file else "patch_embeddings")
    if "tile_size_um" in about or _text(about.get("unit")) == "um":
        tile_um = float(about["tile_size_um" if "tile_size_um" in about else "tile_size"])
        recorded = StatedRecipe(_encoder(about.get("extractor")), round(tile_um, 1))
        feeding = STAMP_FEEDING
        if "tile_size_px" in about:
            feeding = replace(feeding, side_px=int(about["tile_size_px"]), is_recorded=True)
        return ForeignFile("STAMP", features, xy, 0, True, recorded, feeding)
    if "extractor" not in about and (xy is None or step_of(xy) != _STAMP_TILE_PX):
        return ForeignFile("STAMP", features, xy, feeding=STAMP_FEEDING)
    if "augmented" in file:
        plain = ~read_array(file, "augmented").astype(bool)
        features, xy = features[plain], xy if xy is None else xy[plain]
    return _from_stamp_1(path, features, xy)


def _from_stamp_1(path: Path, features: Any, xy: Any) -> ForeignFile:
    """STAMP 1 counts pixels of a resampled slide. Their size is in `info.json` beside the file."""
    beside = path.with_name("info.json")
    info = json.loads(beside.read_bytes()) if beside.is_file() else {}
    is_normalized = info.get("normalized", path.parent.name.startswith("STAMP_macenko"))
    tile_um = float(info["microns"]) if "microns" in info else None
    recorded = StatedRecipe(tile_um=tile_um, color="macenko" if is_normalized else None)
    tile_px = int(np.ravel(info.get("patch_size", _STAMP_TILE_PX))[0])
    return ForeignFile(
        STAMP_1, features, xy, tile_px, True, recorded, replace(STAMP_FEEDING, side_px=tile_px)
    )


def read_pt(path: Path) -> ForeignFile:
    if not path.is_file():
        raise TiraError(Note("unreadable", f"{path} does not exist.", name=path.name))
    if path.stat().st_size > MAX_ARRAY_BYTES:
        text = f"{path.name} is over the limit of {MAX_ARRAY_BYTES >> 30} GB."
        raise TiraError(Note("over_limit", text, name=path.name, limit=MAX_ARRAY_BYTES))
    # The panel imports this module on the window's thread, where torch would take seconds.
    from tira_engine.bags.tensor_file import read_tensors

    features, xy, is_bare_tensor = read_tensors(path)
    # That is how CLAM saves its features. TRIDENT saves an array.
    return ForeignFile(".pt", features, xy, feeding=CLAM_FEEDING if is_bare_tensor else Feeding())


def foreign_bag(file: ForeignFile, path: Path, stated: StatedRecipe) -> Bag:
    """The file's tiles in reading order, which TransMIL needs, under a complete recipe."""
    features, xy = _checked(file, path.name)
    recorded, width = file.recorded, features.shape[1]
    if _CLASS_TOKEN_WIDTHS.get(recorded.encoder or "") == width:
        recorded = replace(recorded, pooling="class")
    recipe = complete_recipe(recorded, stated, width, file.layout, file.feeding, path.name)
    tiling = Tiling(len(features), len(features))
    if xy is not None:
        order = np.lexsort(xy.T)
        features, xy = features[order], xy[order]
        if file.is_in_um:
            scale = recipe.tile_um / file.tile_px if file.tile_px else 1.0
            tiling = replace(tiling, xy_um=xy * scale)
        else:
            tile_px = file.tile_px or round(step_of(xy))
            tiling = replace(tiling, xy_px=np.rint(xy).astype(np.int64), tile_px=tile_px)
    return Bag(path.stem, features, recipe, tiling, UNKNOWN, layout=file.layout)


def _checked(file: ForeignFile, name: str) -> tuple[Floats, Floats | None]:
    features, xy = (
        array[0] if array is not None and array.ndim == 3 and len(array) == 1 else array
        for array in (file.features, file.xy)
    )
    if not features.size:
        text = f"{name} holds no tiles: its tool found no tissue."
        raise TiraError(Note("bad_features", text, name=name))
    features = checked_features(features, name)
    if xy is None:
        return features, None
    xy = checked_coordinates(xy, len(features), name)
    # Some scripts write zeros where they have no positions.
    return features, xy if len(xy) == 1 or np.ptp(xy, axis=0).any() else None

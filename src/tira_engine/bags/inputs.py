"""Turning the paths that a user names into a list of things to score or embed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tira_engine.bags.bag import Bag
from tira_engine.bags.feature_file import FEATURE_SUFFIXES, read_bag
from tira_engine.bags.from_slide import embed_slide
from tira_engine.bags.from_tiles import embed_tile_images, tile_images, visible_in
from tira_engine.bags.options import EmbedOptions
from tira_engine.bags.subset import restrict
from tira_engine.encoders.registry import DEFAULT_ENCODER, find_encoder
from tira_engine.errors import TiraError
from tira_engine.files import unique_name
from tira_engine.progress import OnProgress, quiet
from tira_engine.slides.opening import SLIDE_SUFFIXES, dicom_series

INPUT_SUFFIXES = SLIDE_SUFFIXES + FEATURE_SUFFIXES
# Each input gets a folder in the output, beside these.
_RESERVED_NAMES = ("scores.csv", "descriptors.csv")


@dataclass(frozen=True)
class Input:
    """One bag to be. Its name is its file's stem, numbered if another input has that stem too."""

    path: Path
    name: str
    kind: Literal["slide", "features", "tiles"]

    @classmethod
    def at(cls, source: "Input | Path | str") -> "Input":
        """A file, a folder with one DICOM slide, or else a folder of tile images."""
        if isinstance(source, Input):
            return source
        path = Path(source)
        if path.is_dir():
            return cls(path, path.resolve().name, "slide" if dicom_series(path) else "tiles")
        kind: Literal["slide", "features"]
        kind = "features" if path.suffix.lower() in FEATURE_SUFFIXES else "slide"
        return cls(path, path.stem, kind)


def find_inputs(paths: Iterable[Path | str], *, tile_folders: bool = False) -> list[Input]:
    """The slides and feature files named, or lying in the folders named."""
    found = [item for path in paths for item in _expand(Path(path), tile_folders)]
    distinct = {item.path.resolve(): item for item in found}
    taken = set(_RESERVED_NAMES)
    return [replace(item, name=unique_name(item.name, taken)) for item in distinct.values()]


def _expand(path: Path, tile_folders: bool) -> list[Input]:
    if not path.is_dir():
        return [Input.at(path)]
    if tile_folders:
        folders = [Path(str(entry)) for entry in visible_in(path) if entry.is_dir()] or [path]
        return [Input(folder, folder.resolve().name, "tiles") for folder in folders]
    found = list(_inputs_in(path))
    if not found:
        raise TiraError(
            f"{path} holds no slides or feature files. For folders of tile images, add "
            "--tile-folders."
        )
    return found


def _inputs_in(folder: Path) -> Iterator[Input]:
    """Files lying in a folder itself, and DICOM slides, which have a folder each."""
    yield from _dicom_inputs(folder)
    for path in (Path(str(entry)) for entry in visible_in(folder)):
        suffix = path.suffix.lower()
        if path.is_dir():
            yield from _dicom_inputs(path)
        elif suffix in INPUT_SUFFIXES and suffix != ".dcm":
            yield Input.at(path)


def _dicom_inputs(folder: Path) -> list[Input]:
    series = dicom_series(folder)
    return [Input.at(folder)] if len(series) == 1 else [Input.at(file) for file in series]


def embed(
    source: Input | Path | str,
    encoder: str = DEFAULT_ENCODER,
    options: EmbedOptions | None = None,
    on_progress: OnProgress = quiet,
) -> Bag:
    """The bag of a slide, of a folder of tile images, or of a feature file as it is."""
    item, options = Input.at(source), options or EmbedOptions()
    if item.kind == "features":
        return restrict(replace(read_bag(item.path), name=item.name), options)
    spec = find_encoder(encoder)
    if item.kind == "tiles":
        return embed_tile_images(tile_images(item.path), item.name, spec, options, on_progress)
    return embed_slide(item.path, item.name, spec, options, on_progress)

"""Turning the paths that a user names into a list of things to score or embed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tira_engine.bags.bag import Bag
from tira_engine.bags.feature_file import FEATURE_SUFFIXES, read_bag
from tira_engine.bags.foreign import STAMP_1
from tira_engine.bags.from_slide import embed_slide
from tira_engine.bags.from_tiles import embed_tile_images, tile_images, visible_in
from tira_engine.bags.options import EmbedOptions
from tira_engine.bags.placement import in_pixels, place_on_slide
from tira_engine.bags.subset import restrict
from tira_engine.encoders.lookup import find_encoder
from tira_engine.encoders.registry import DEFAULT_ENCODER, EncoderSpec
from tira_engine.errors import TiraError
from tira_engine.names import unique_name
from tira_engine.progress import OnProgress, quiet
from tira_engine.slides.dicom import dicom_series
from tira_engine.slides.opening import open_slide
from tira_engine.slides.readers import SLIDE_SUFFIXES

INPUT_SUFFIXES = SLIDE_SUFFIXES + FEATURE_SUFFIXES
# Each input gets a folder in the output, beside these.
_RESERVED_NAMES = ("scores.csv", "descriptors.csv")


@dataclass(frozen=True)
class Input:
    """One bag to be. Its name is its file's stem, numbered if another input has that stem too.

    A feature file may have the `slide` that its tiles are to be laid on.
    """

    path: Path
    name: str
    kind: Literal["slide", "features", "tiles"]
    slide: Path | None = None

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

    def files(self) -> list[Path]:
        """Every file that its bag is made from."""
        if self.kind == "tiles":
            return [Path(str(file)) for file in tile_images(self.path)]
        if self.kind == "features":
            return [self.path, *(Input.at(self.slide).files() if self.slide else ())]
        with open_slide(self.path) as slide:
            return slide.files()


def find_inputs(paths: Iterable[Path | str], *, tile_folders: bool = False) -> list[Input]:
    """The slides and feature files named, or lying in the folders named."""
    found = [item for path in paths for item in _expand(Path(path), tile_folders)]
    distinct = {item.path.resolve(): item for item in found}
    # CLAM writes each slide twice, and only its .h5 file has the positions.
    twins = {item.name for item in found if item.path.suffix.lower() == ".h5"}
    distinct = {
        path: item
        for path, item in distinct.items()
        if path.suffix.lower() != ".pt" or item.name not in twins
    }
    taken = set(_RESERVED_NAMES)
    # A cluster's workers do not share our working folder.
    return [
        replace(item, path=item.path.absolute(), name=unique_name(item.name, taken))
        for item in distinct.values()
    ]


def beside_slides(items: Iterable[Input], slides: Iterable[Path | str]) -> list[Input]:
    """Give each feature file the slide that has its stem."""
    by_stem = {item.name: item.path for item in find_inputs(slides) if item.kind == "slide"}
    paired = []
    for item in items:
        if item.kind == "features" and item.path.stem not in by_stem:
            raise TiraError(f"No slide under --slides is named {item.path.stem}.")
        paired.append(replace(item, slide=by_stem.get(item.path.stem)))
    return paired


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
    return [Input.at(folder)] if len(series) == 1 else [Input.at(files[0]) for files in series]


def embed(
    source: Input | Path | str,
    encoder: str = DEFAULT_ENCODER,
    options: EmbedOptions | None = None,
    on_progress: OnProgress = quiet,
) -> Bag:
    """The bag of a slide, of a folder of tile images, or of a feature file as it is."""
    item, options = Input.at(source), options or EmbedOptions()
    if item.kind == "features":
        return stored_bag(item, options)
    spec = find_encoder(encoder, options.tile_um, options.encoder_dir, on_progress)
    return embed_with(spec, item, options, on_progress)


def embed_with(
    spec: EncoderSpec, item: Input, options: EmbedOptions, on_progress: OnProgress
) -> Bag:
    if item.kind == "tiles":
        return embed_tile_images(tile_images(item.path), item.name, spec, options, on_progress)
    return embed_slide(item.path, item.name, spec, options, on_progress)


def stored_bag(item: Input, options: EmbedOptions) -> Bag:
    bag = replace(read_bag(item.path, options.stated), name=item.name)
    if item.slide is not None:
        bag = place_on_slide(bag, item.slide, options)
    elif options.mpp and bag.layout != STAMP_1:
        bag = in_pixels(bag, options.mpp)
    return restrict(bag, options)

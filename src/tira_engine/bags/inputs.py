"""Turning the paths that a user names into a list of things to score or embed."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from tira_engine.bags.bag import Bag
from tira_engine.bags.feature_file import FEATURE_SUFFIXES, read_bag
from tira_engine.bags.from_slide import embed_slide
from tira_engine.bags.from_tiles import embed_tile_images
from tira_engine.bags.item import Input
from tira_engine.bags.options import EmbedOptions
from tira_engine.bags.placement import place_on_slide
from tira_engine.bags.search import Search
from tira_engine.bags.subset import restrict
from tira_engine.core.errors import TiraError
from tira_engine.core.names import is_numbered, unique_name
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, quiet
from tira_engine.encoders.lookup import find_encoder
from tira_engine.encoders.registry import DEFAULT_ENCODER, EncoderSpec
from tira_engine.slides.readers import PICTURE_SUFFIXES, SLIDE_SUFFIXES, is_whole_slide

__all__ = ["INPUT_SUFFIXES", "Input", "beside_slides", "embed", "find_inputs"]
INPUT_SUFFIXES = SLIDE_SUFFIXES + FEATURE_SUFFIXES
# Each input gets a folder in the output, beside these.
RESERVED_NAMES = ("scores.csv", "descriptors.csv", "patients.csv")


def find_inputs(
    paths: Iterable[Path | str] | Path | str,
    *,
    tile_folders: bool = False,
    on_passed_over: Callable[[list[Path]], None] = lambda _: None,
) -> list[Input]:
    """Find the slides and feature files among these paths, and under those that are folders.

    Args:
        paths: Files and folders, or just one. Folders are searched with their subfolders.
        tile_folders: Take each folder that holds small images and no slide as one input.
        on_passed_over: Is called with the files under each path that are no input.

    Returns:
        The inputs, each under a name of its own. One that cannot be used has a `problem`.

    Raises:
        TiraError: A folder holds no input at all.
    """
    found: list[Input] = []
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        search = Search(tile_folders=tile_folders)
        inside = list(search.inputs_in(path)) if path.is_dir() else [Input.at(path)]
        on_passed_over(search.passed_over)
        if not inside:
            kinds = "slides, feature files or tile images"
            text = f"{path} and its subfolders hold no {kinds}."
            raise TiraError(Note("no_inputs", text, name=path.name))
        found += inside
    # A cluster's workers do not share our working folder.
    return _named_apart([replace(item, path=item.path.absolute()) for item in _distinct(found)])


def _distinct(found: list[Input]) -> list[Input]:
    """Drop the inputs that were found twice. A link under another name counts as another."""
    firsts: dict[tuple[str, str], Input] = {}
    for item in found:
        firsts.setdefault((os.path.realpath(item.path), item.name), item)
    # CLAM writes each slide twice, and only its .h5 file has the positions.
    as_h5 = {_clam_place(item.path) for item in found if item.path.suffix.lower() == ".h5"}
    return [
        item
        for item in firsts.values()
        if item.path.suffix.lower() != ".pt" or _clam_place(item.path) not in as_h5
    ]


def _clam_place(path: Path) -> Path:
    """The same for both of a slide's files, side by side or in `h5_files` and `pt_files`."""
    folder = path.absolute().parent
    return (folder.parent if folder.name in ("h5_files", "pt_files") else folder) / path.stem


def _named_apart(items: list[Input]) -> list[Input]:
    """Number the inputs that share a name. A whole slide has first claim to the plain one."""

    def rank(item: Input) -> tuple[bool, ...]:
        is_picture = item.path.suffix.lower() in PICTURE_SUFFIXES
        return not is_numbered(item.name), bool(item.problem), is_picture, item.kind != "slide"

    taken = set(RESERVED_NAMES)
    names = {item: unique_name(item.name, taken) for item in sorted(items, key=rank)}
    return [replace(item, name=names[item]) for item in items]


def beside_slides(items: Iterable[Input], slides: Iterable[Path | str]) -> list[Input]:
    """Give each feature file the slide that has its stem."""
    by_stem = defaultdict(list)
    for slide in find_inputs(slides):
        if slide.kind == "slide" and not slide.problem:
            by_stem[slide.given_name].append(slide.path)
    return [
        replace(item, slide=_only_slide(item, by_stem[item.given_name]))
        if item.kind == "features"
        else item
        for item in items
    ]


def _only_slide(item: Input, namesakes: list[Path]) -> Path:
    slides = [path for path in namesakes if is_whole_slide(path)] or namesakes
    if not slides:
        text = f"None of the slides that you gave is named {item.given_name}."
        raise TiraError(Note("no_slide_for_features", text, name=item.given_name))
    if len(slides) > 1:
        text = (
            f"Both {slides[0]} and {slides[1]} could be the slide of {item.path.name}. Give "
            "only the folder with the right one."
        )
        raise TiraError(Note("several_slides_for_features", text, name=item.given_name))
    return slides[0]


def embed(
    source: Input | Path | str,
    encoder: str = DEFAULT_ENCODER,
    options: EmbedOptions | None = None,
    on_progress: OnProgress = quiet,
) -> Bag:
    """Cut a slide into tiles, and turn each tile into features.

    Args:
        source: A slide or a folder of tile images. A feature file is read as it is.
        encoder: One of TIRA's encoders by name, or a timm model.
        options: The resolution, region, sample size and so on.
        on_progress: Is called with a `Progress` at each step.

    Returns:
        The bag, with (N, width) features.

    Raises:
        TiraError: The input cannot be read, its resolution is unknown, it holds no usable H&E
            tissue, or the encoder's weights cannot be found.
    """
    item, options = Input.at(source), options or EmbedOptions()
    if item.kind == "features":
        return stored_bag(item, options)
    spec = find_encoder(encoder, options.tile_um, options.encoder_dir, on_progress)
    return embed_with(spec, item, options, on_progress)


def embed_with(
    spec: EncoderSpec, item: Input, options: EmbedOptions, on_progress: OnProgress
) -> Bag:
    if item.kind == "tiles":
        return embed_tile_images(item.files(), item.name, spec, options, on_progress)
    return embed_slide(item.path, item.name, spec, options, on_progress)


def stored_bag(item: Input, options: EmbedOptions) -> Bag:
    """The bag of a feature file, laid on its slide if it has one, and cut down as asked."""
    bag = replace(read_bag(item.path, options.stated), name=item.name)
    if item.slide is not None:
        bag = place_on_slide(bag, item.slide, options)
    return restrict(bag, options)

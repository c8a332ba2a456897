"""Searching a folder and its subfolders for slides, feature files and folders of tile images."""

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from PIL import Image

from tira_engine.bags.feature_file import FEATURE_SUFFIXES
from tira_engine.bags.item import Input
from tira_engine.core.errors import SlideError, explain
from tira_engine.core.notes import Note
from tira_engine.slides.ome_zarr import is_zarr
from tira_engine.slides.readers import (
    PICTURE_SUFFIXES,
    SLIDE_SUFFIXES,
    is_slide,
    is_whole_slide,
    slide_files,
)
from tira_engine.storage.own_files import bookkeeping, holds, is_claimed

# What systems and file servers keep for themselves. `._` files are macOS's notes on other files.
_SYSTEM_NAME = re.compile(
    r"\._.*|__MACOSX|\$RECYCLE\.BIN|System Volume Information|lost\+found|@eaDir|#recycle", re.I
)
_SCANNERS_EXTRA = re.compile(r"label|macro|thumb|overview|preview", re.I)
_UNFINISHED_SUFFIXES = (".partial", ".part", ".crdownload")
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip", ".7z", ".tar")
# An image of this size holds too little tissue to be scored as a slide.
_MAX_LOOSE_TILE_PX = 512


class Search:
    """One search. `passed_over` collects the files that are no input and no part of one."""

    def __init__(self, *, tile_folders: bool) -> None:
        self._tile_folders = tile_folders
        self._searched: set[Path] = set()
        self._parts_of_slides: set[Path] = set()
        self.passed_over: list[Path] = []

    def inputs_in(self, folder: Path) -> Iterator[Input]:
        """The folder's own inputs in order of their names, and then those of its subfolders."""
        is_new = folder.resolve() not in self._searched
        self._searched.add(folder.resolve())
        try:
            if is_slide(folder):
                yield self._slide(folder)
            if not is_new or is_zarr(folder):
                return
            entries = [e for e in sorted(folder.iterdir()) if not _SYSTEM_NAME.fullmatch(e.name)]
            folders = [entry for entry in entries if entry.is_dir()]
        except OSError as error:
            yield _unusable(folder, SlideError.code, explain(error))
            return
        if self._tile_folders and not entries:
            yield Input.at(folder)
        yield from self._among(folder, sorted(set(entries) - set(folders)))
        for inner in folders:
            # A link to a folder above would lead in a circle, and out of what the user named.
            if not inner.name.startswith(".") and inner.resolve() not in folder.resolve().parents:
                yield from self.inputs_in(inner)

    def _among(self, folder: Path, files: list[Path]) -> list[Input]:
        has_outputs = bookkeeping(folder).is_dir()
        # A model folder holds the plots of its training, which are no slides.
        is_model = (folder / "model.json").is_file()
        found, images = [], []
        for file in files:
            if file in self._parts_of_slides:
                continue
            if file.suffix.lower() in FEATURE_SUFFIXES:
                found += [] if _is_result(file) else [Input.at(file)]
            elif is_whole_slide(file):
                found.append(self._slide(file))
            elif is_slide(file):
                is_plot = is_model and file.suffix == ".png"
                images += [] if is_plot or (has_outputs and is_claimed(file)) else [file]
            elif problem := _problem_of(file):
                found.append(problem)
            elif not file.name.startswith("."):
                self.passed_over.append(file)
        has_slides = any(item.kind == "slide" and not item.problem for item in found)
        images = [image for image in images if image not in self._parts_of_slides]
        found += self._of_images(folder, images, is_beside_slides=has_slides)
        return sorted(found, key=lambda item: item.path)

    def _slide(self, path: Path) -> Input:
        with suppress(OSError):
            self._parts_of_slides.update(slide_files(path))
        return Input.at(path)

    def _of_images(self, folder: Path, images: list[Path], is_beside_slides: bool) -> list[Input]:
        """Small images may be slides, tiles, or what a scanner saves beside a slide."""
        if is_beside_slides:
            extras = {image for image in images if _SCANNERS_EXTRA.search(image.stem)}
            self.passed_over += sorted(extras)
            return [Input.at(image) for image in images if image not in extras]
        if self._tile_folders and images:
            return [replace(Input.at(folder), kind="tiles")]
        tiles = {image for image in images if _is_tile_sized(image)}
        if len(tiles) < 2:
            return [Input.at(image) for image in images]
        text = (
            f"It holds {len(tiles):,} images too small to be slides. If they are tiles of one "
            "slide, they can be scored as a folder of tile images."
        )
        others = [Input.at(image) for image in images if image not in tiles]
        return [_unusable(folder, "tile_images", text), *others]


def _is_result(file: Path) -> bool:
    """The output of an earlier run may lie among the slides."""
    with suppress(OSError):
        return file.name == "result.h5" and holds(file, b'{"kind": "result"')
    return False


def _is_tile_sized(image: Path) -> bool:
    with suppress(OSError, ValueError, SyntaxError), Image.open(image) as opened:
        return max(opened.size) <= _MAX_LOOSE_TILE_PX
    return False


def _problem_of(file: Path) -> Input | None:
    """A file that is no slide as it stands, but is meant to be one or to lead to some."""
    suffix, inner = file.suffix.lower(), file.with_suffix("")
    is_named_as_slide = inner.name.lower().endswith(SLIDE_SUFFIXES)
    if suffix in _UNFINISHED_SUFFIXES and is_named_as_slide:
        text = f"{file.name} is an unfinished download. Download it again."
        return replace(_unusable(file, SlideError.code, text), name=inner.stem)
    if suffix in _PACKED_SUFFIXES and (is_named_as_slide or _is_zip_of_slides(file)):
        text = f"{file.name} is an archive, which is not supported. Unpack it."
        return _unusable(file, "unsupported", text)
    if not suffix and not os.path.exists(file):  # noqa: PTH110
        text = f"{file.name} is a link that leads nowhere. Is its disk plugged in?"
        return _unusable(file, SlideError.code, text)
    return None


def _is_zip_of_slides(file: Path) -> bool:
    suffixes = tuple(set(SLIDE_SUFFIXES) - set(PICTURE_SUFFIXES))
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return any(name.lower().endswith(suffixes) for name in archive.namelist())
    return False


def _unusable(path: Path, code: str, text: str) -> Input:
    name = path.name if os.path.isdir(path) else path.stem  # noqa: PTH112
    return Input(path, name or path.resolve().name, "slide", problem=Note(code, text))

"""The list of slide readers, and what can be told of a slide without opening it."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import openslide
import tifffile
from PIL import Image

from tira_engine.slides.dicom import dicom_series, is_dicom, is_other_kind
from tira_engine.slides.ome_zarr import METADATA_FILES, ZarrSlide, is_zarr, zarr_files
from tira_engine.slides.picture import PictureSlide
from tira_engine.slides.resolution import believable_mpp
from tira_engine.slides.slide import Slide
from tira_engine.slides.tiff import TiffSlide, has_aperio_jpeg_2000, tiff_files
from tira_engine.slides.tiff_metadata import TiffMetadata
from tira_engine.slides.unsupported import (
    UNSUPPORTED_SUFFIXES,
    refuse_format,
    unsupported,
    unsupported_files,
)
from tira_engine.slides.vendor import AperioSlide, open_vendor_slide, vendor_files

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ptif", ".ptiff", ".qptiff")
VENDOR_SUFFIXES = (
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu"),
    *(".svslide", ".dcm", ".dicom", ".czi", ".avs"),
)
# The longest side of a tile image, and of one that is stored the way that slides are.
_MAX_TILE_PX, _MAX_SLIDE_LIKE_TILE_PX = 4096, 1024


@dataclass(frozen=True)
class Reader:
    """One family of formats. `claims` and `files` are cheap, and do not fail on a damaged slide.

    `suffixes` are for file dialogs, and for matching a table's file names with slides.
    """

    claims: Callable[[Path], bool]
    files: Callable[[Path], list[Path]]
    open: Callable[[Path], Slide]
    suffixes: tuple[str, ...] = ()


def _by_suffix(
    suffixes: tuple[str, ...], files: Callable[[Path], list[Path]], opener: Callable[[Path], Slide]
) -> Reader:
    """A reader that claims the files whose names end in one of these suffixes."""

    def claims(path: Path) -> bool:
        return path.name.lower().endswith(suffixes) and not path.is_dir()

    return Reader(claims, files, opener, suffixes)


def _open_by_content(path: Path) -> Slide:
    """Choose the library by the file's content: scanners' formats and plain TIFF share suffixes."""
    vendor = openslide.OpenSlide.detect_format(path)
    if vendor is None:
        _refuse_sound_kinds(path)
    # Decoding tiles directly is several times faster than OpenSlide on the upper levels.
    if vendor in (None, "generic-tiff") or (vendor == "aperio" and not has_aperio_jpeg_2000(path)):
        return TiffSlide(path)
    return AperioSlide(path) if vendor == "aperio" else open_vendor_slide(path, vendor)


def _refuse_sound_kinds(path: Path) -> None:
    """Explain the undamaged files that OpenSlide does not recognize, so none is called damaged."""
    if path.suffix.lower() == ".mrxs" != path.suffix:
        raise unsupported(path, "this suffix in capitals", "Rename it to end in .mrxs.")
    if is_dicom(path) and is_other_kind(path):
        advice = "Export the slide as whole-slide DICOM, or as TIFF."
        raise unsupported(path, "DICOM that is no whole-slide image", advice)


_PICTURE = _by_suffix(
    PICTURE_SUFFIXES, lambda path: [path], lambda path: PictureSlide(path).decoded()
)
_TIFF = _by_suffix(TIFF_SUFFIXES, tiff_files, _open_by_content)
# The first that claims a path reads it.
READERS = (
    _PICTURE,
    _TIFF,
    _by_suffix(VENDOR_SUFFIXES, vendor_files, _open_by_content),
    _by_suffix(UNSUPPORTED_SUFFIXES, unsupported_files, refuse_format),
    Reader(is_dicom, vendor_files, _open_by_content),
    Reader(is_zarr, zarr_files, ZarrSlide, (".zarr",)),
    Reader(
        lambda path: path.is_dir() and len(dicom_series(path)) == 1,
        lambda folder: dicom_series(folder)[0],
        lambda folder: _open_by_content(dicom_series(folder)[0][0]),
    ),
)
SLIDE_SUFFIXES = tuple(suffix for reader in READERS for suffix in reader.suffixes)


def named_slide(path: Path) -> Path:
    """The slide that a path means. A file dialog names a Zarr folder by its metadata file."""
    return path.parent if path.name in METADATA_FILES else path


def reader_of(path: Path) -> Reader:
    """The first reader that claims a path. If none does, the one that goes by the content."""
    return next((reader for reader in READERS if reader.claims(path)), _TIFF)


def is_slide(path: Path) -> bool:
    """Whether a file or folder is a slide or a picture, even of a format that we cannot read."""
    return any(reader.claims(path) for reader in READERS)


def slide_files(path: Path) -> list[Path]:
    """Every file that a slide is made of, in order."""
    path = named_slide(path)
    return reader_of(path).files(path)


def slide_stem(path: Path) -> str:
    """A slide's name without its suffix. The dots in other folders' names mark no suffix."""
    # Links are not followed: a link's name may be the pseudonym of a file that names a patient.
    path = named_slide(Path(os.path.normpath(path.absolute())))
    is_plain_folder = path.is_dir() and path.suffix.lower() != ".zarr"
    return path.name if is_plain_folder else path.stem


def is_whole_slide(path: Path) -> bool:
    """Whether this is a slide that must not be taken for a tile image, going by its header."""
    if not (_PICTURE.claims(path) or _TIFF.claims(path)):
        return is_slide(path)
    # Parsers of damaged files raise errors of every kind. Reading the file will report them.
    with suppress(Exception):
        return _is_large_picture(path) if _PICTURE.claims(path) else _is_slide_like_tiff(path)
    return False


def _is_large_picture(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return max(image.size) > _MAX_TILE_PX
    except Image.DecompressionBombError:
        return True


def _is_slide_like_tiff(path: Path) -> bool:
    with tifffile.TiffFile(path) as tiff:
        # Some scanners put a small label or thumbnail first.
        page = max(tiff.pages[:4], key=lambda page: page.size).aspage()
        has_levels = bool(page.subifds) or len(tiff.series[0].levels) > 1
        is_slide_like = page.is_tiled or believable_mpp(TiffMetadata(page).resolution())
        limit_px = _MAX_SLIDE_LIKE_TILE_PX if is_slide_like else _MAX_TILE_PX
        return has_levels or max(page.imagewidth, page.imagelength) > limit_px

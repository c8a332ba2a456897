"""Slides in formats that we cannot read, and how to convert them."""

from pathlib import Path
from typing import NoReturn

from tira_engine.core.errors import SlideError

_EXPORT = "Export it from the scanner's software as SVS or pyramidal OME-TIFF, at full resolution."
_BIO_FORMATS = (
    "Convert it to OME-TIFF in QuPath (File > Export images > OME-TIFF, at downsample 1), or to "
    "OME-Zarr with bioformats2raw."
)
_VIPS = 'Convert it to a tiled TIFF (vips copy IN "OUT.tif[tile,pyramid]").'
_UNZIP = "Unzip it, and choose the folder."
# The format's name and the way to convert it, by the end of a file's name.
_FORMATS = {
    ".vsi": ("Olympus VSI", _BIO_FORMATS),
    ".oir": ("Olympus OIR", _BIO_FORMATS),
    ".nd2": ("Nikon ND2", _BIO_FORMATS),
    ".lif": ("Leica LIF", _BIO_FORMATS),
    ".zvi": ("Zeiss ZVI", _BIO_FORMATS),
    ".afi": ("Aperio AFI", _BIO_FORMATS),
    ".ndpis": ("Hamamatsu NDPIS", _BIO_FORMATS),
    ".ims": ("Imaris", _BIO_FORMATS),
    **dict.fromkeys(
        (".isyntax", ".i2syntax"),
        ("Philips iSyntax", "Export it from Philips's software as TIFF or DICOM."),
    ),
    ".kfb": ("KFBIO", _EXPORT),
    ".sdpc": ("Sqray SDPC", _EXPORT),
    ".tmap": ("UNIC TMAP", _EXPORT),
    **dict.fromkeys((".mds", ".mdsx"), ("Motic", _EXPORT)),
    **dict.fromkeys((".ibl", ".zyp", ".tron", ".vsf", ".zif"), ("this scanner's format", _EXPORT)),
    **dict.fromkeys((".dzi", ".szi"), ("Deep Zoom", _EXPORT)),
    **dict.fromkeys((".jp2", ".jpx", ".j2k"), ("a bare JPEG 2000 image", _VIPS)),
    **dict.fromkeys((".jxl", ".heic", ".avif"), ("this picture format", _VIPS)),
    **dict.fromkeys((".zarr.zip", ".ozx"), ("zipped OME-Zarr", _UNZIP)),
}
UNSUPPORTED_SUFFIXES = tuple(_FORMATS)


class UnsupportedSlideError(SlideError):
    """A slide's format, or the way that this file uses it, is one that we cannot read."""

    code = "unsupported"


def unsupported(path: Path, what: str, advice: str = _BIO_FORMATS) -> UnsupportedSlideError:
    return UnsupportedSlideError(f"{path.name} cannot be read: {what} is not supported. {advice}")


def refuse_format(path: Path) -> NoReturn:
    suffix = next(suffix for suffix in _FORMATS if path.name.lower().endswith(suffix))
    raise unsupported(path, *_FORMATS[suffix])


def unsupported_files(path: Path) -> list[Path]:
    """The file, and the folder of pixels that some formats keep beside it."""
    folders = {".vsi": f"_{path.stem}_", ".dzi": f"{path.stem}_files"}
    folder = folders.get(path.suffix.lower())
    found = (path.parent / folder).rglob("*") if folder else ()
    return sorted({path, *filter(Path.is_file, found)})

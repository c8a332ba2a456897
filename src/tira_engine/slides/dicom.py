"""Which DICOM files make up which slide. A slide is one series, and any of its files opens it."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import simplejpeg

from tira_engine.slides.unsupported import unsupported

_MAGIC_AT, _MAGIC = 128, b"DICM"
# The tag, type and length that come before a file's frames.
_PIXEL_DATA_HEADER_BYTES = 12
_JPEG_2000_START, _CODING_STYLE_MARKER = b"\xff\x4f\xff\x51", b"\xff\x52"


def is_dicom(file: Path) -> bool:
    """Whether a file is DICOM, by its suffix or its first bytes. Archives often give no suffix."""
    suffix = file.suffix.lower()
    if suffix in (".dcm", ".dicom"):
        return not file.is_dir()
    if suffix.strip(".0123456789") or file.name.upper() == "DICOMDIR" or not file.is_file():
        return False
    with suppress(OSError), file.open("rb") as opened:
        return opened.read(_MAGIC_AT + len(_MAGIC))[_MAGIC_AT:] == _MAGIC
    return False


def dicom_series(folder: Path) -> list[list[Path]]:
    """The files of each slide in a folder."""
    series = defaultdict(list)
    for file in sorted(filter(is_dicom, folder.glob("[!.]*"))):
        series[_series_id(file)].append(file)
    return list(series.values())


def files_of_slide(file: Path) -> list[Path]:
    return next((files for files in dicom_series(file.parent) if file in files), [file])


def _series_id(file: Path) -> str:
    import pydicom

    try:
        header = pydicom.dcmread(file, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
        return str(header.SeriesInstanceUID)
    except Exception:  # A damaged file stands alone, and is refused when it is opened.
        return file.name


def is_other_kind(file: Path) -> bool:
    """Whether a sound DICOM file holds something else than a slide, such as a photograph."""
    import pydicom

    with suppress(Exception):  # A damaged file is of no known kind.
        kind = pydicom.filereader.read_file_meta_info(file).MediaStorageSOPClassUID
        return bool(kind != pydicom.uid.VLWholeSlideMicroscopyImageStorage)
    return False


def require_true_colors(path: Path) -> None:
    """Refuse a slide whose frames hold YCbCr that OpenSlide would pass on as RGB.

    Some converters copy a scanner's tiles, Aperio's JPEG 2000 above all, under a header that does
    not describe them. Glass then comes out salmon, and tissue blue-grey.
    """
    if any(map(_has_mislabelled_frames, files_of_slide(path))):
        raise unsupported(
            path,
            "DICOM whose header misstates how its colors are stored",
            "Use the scanner's original file, such as the SVS, or convert that to OME-TIFF.",
        )


def header_of_level(opened: BinaryIO) -> Any | None:
    """The header of a compressed level, with the file left at its first frame.

    None for a label, a thumbnail or uncompressed pixels.
    """
    import pydicom

    header = pydicom.dcmread(opened, stop_before_pixels=True)
    syntax = header.file_meta.TransferSyntaxUID
    if "VOLUME" not in header.get("ImageType", ()) or not syntax.is_encapsulated:
        return None
    opened.seek(_PIXEL_DATA_HEADER_BYTES, 1)
    pydicom.encaps.parse_basic_offsets(opened)
    return header


def _has_mislabelled_frames(file: Path) -> bool:
    import pydicom

    with file.open("rb") as opened:
        if (header := header_of_level(opened)) is None:
            return False
        frame = next(pydicom.encaps.generate_fragments(opened))
    is_called_rgb = str(header.PhotometricInterpretation) == "RGB"
    if header.file_meta.TransferSyntaxUID in pydicom.uid.JPEG2000TransferSyntaxes:
        is_transformed, is_subsampled = _jpeg_2000_colors(frame)
        return is_subsampled or not (is_called_rgb or is_transformed)
    return is_called_rgb and str(simplejpeg.decode_jpeg_header(frame)[3]) != "444"


def _jpeg_2000_colors(frame: bytes) -> tuple[bool, bool]:
    """Whether the decoder will turn its components into RGB, and whether some are subsampled.

    Only chroma is ever subsampled.
    """
    at = frame.index(_JPEG_2000_START) + 2
    # Each of three components has a bit depth, and then a step across and a step down.
    components = frame[at + 40 : at + 49]
    is_subsampled = max(components[1::3] + components[2::3]) > 1
    while frame[at : at + 2] != _CODING_STYLE_MARKER:
        at += 2 + (frame[at + 2] << 8 | frame[at + 3])
    return bool(frame[at + 8]), is_subsampled

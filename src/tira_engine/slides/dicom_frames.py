"""The JPEG 2000 frames of a DICOM slide, which OpenSlide decodes in silence even if damaged."""

import math
from dataclasses import dataclass
from itertools import pairwise, product
from pathlib import Path
from typing import Any, BinaryIO

from tira_engine.core.errors import SlideError
from tira_engine.slides.damage import require_sound_stream
from tira_engine.slides.dicom import header_of_level
from tira_engine.slides.slide import Box, Size

# The tag and length that come before each fragment's bytes.
_ITEM_HEADER_BYTES = 8


@dataclass(frozen=True, eq=False)
class Frames:
    """One level's file. `spans` gives where the frame of each (row, col) starts and ends."""

    file: Path
    size: Size
    frame_size: Size
    spans: dict[tuple[int, int], tuple[int, int]]

    def require_sound(self, box: Box) -> None:
        """Raise `SlideError` if a frame under the box shows damage."""
        height, width = self.frame_size.height_px, self.frame_size.width_px
        rows = range(box.y // height, math.ceil((box.y + box.height) / height))
        cols = range(box.x // width, math.ceil((box.x + box.width) / width))
        with self.file.open("rb") as opened:
            for start, end in filter(None, map(self.spans.get, product(rows, cols))):
                opened.seek(start)
                try:
                    require_sound_stream(opened.read(end - start))
                except ValueError as error:
                    raise SlideError(f"Part of {self.file.name} is damaged ({error}).") from error


def jpeg_2000_frames(file: Path) -> Frames | None:
    """The frames of a level that is stored as JPEG 2000, and None for any other file."""
    import pydicom

    with file.open("rb") as opened:
        header = header_of_level(opened)
        syntaxes = pydicom.uid.JPEG2000TransferSyntaxes
        if header is None or header.file_meta.TransferSyntaxUID not in syntaxes:
            return None
        spans = _spans(opened, file.stat().st_size)
    size = Size(header.TotalPixelMatrixColumns, header.TotalPixelMatrixRows)
    places = dict(zip(_places(header), spans, strict=False))
    return Frames(file, size, Size(header.Columns, header.Rows), places)


def _spans(opened: BinaryIO, file_bytes: int) -> list[tuple[int, int]]:
    """Where each frame starts and ends. Each is one fragment, or OpenSlide would not read it."""
    import pydicom

    _, starts = pydicom.encaps.parse_fragments(opened)
    return [(start + _ITEM_HEADER_BYTES, end) for start, end in pairwise([*starts, file_bytes])]


def _places(header: Any) -> list[tuple[int, int]]:
    """The (row, col) of each frame. Only a file that leaves some out lists them."""
    if header.get("DimensionOrganizationType") == "TILED_FULL":
        across = math.ceil(header.TotalPixelMatrixColumns / header.Columns)
        return [divmod(number, across) for number in range(header.NumberOfFrames)]
    listed = header.get("PerFrameFunctionalGroupsSequence", ())
    return [
        (
            (place.RowPositionInTotalImagePixelMatrix - 1) // header.Rows,
            (place.ColumnPositionInTotalImagePixelMatrix - 1) // header.Columns,
        )
        for frame in listed
        for place in frame.get("PlanePositionSlideSequence", ())
    ]

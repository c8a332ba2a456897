"""Opening a slide, with a plain error for each way in which that can fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tira_engine.core.errors import SlideError, TiraError
from tira_engine.slides.corrected import corrected
from tira_engine.slides.readers import is_slide, named_slide, reader_of
from tira_engine.slides.slide import Slide

MAX_SIDE_PX = 1_000_000


def open_slide(path: Path | str, *, follows_icc: bool = True) -> Slide:
    """Open a whole-slide image, a TIFF, an ordinary picture, an OME-Zarr or a DICOM folder.

    Its pixels come out square, as 8-bit RGB, and in sRGB unless `follows_icc` is off. Use it in
    a `with` block, which closes it.

    Args:
        path: The slide's file or folder.
        follows_icc: Whether to apply the file's color profile.

    Raises:
        TiraError: The slide is missing, damaged, too large, or of a format that cannot be read.
    """
    path = named_slide(Path(path))
    _require_content(path)
    with failures_as_slide_errors(path.name):
        slide = reader_of(path).open(path)
    if max(slide.size.width_px, slide.size.height_px) > MAX_SIDE_PX:
        slide.close()
        raise SlideError(f"{path.name} is over the limit of {MAX_SIDE_PX:,} pixels a side.")
    return corrected(slide, follows_icc)


@contextmanager
def failures_as_slide_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (TiraError, PermissionError, MemoryError, ImportError):
        raise
    except Exception as error:  # Parsers of damaged files raise errors of every kind.
        raise SlideError(
            f"{name} cannot be read as a slide: it is damaged, cut short or of an unknown "
            f"format ({error})."
        ) from error


def _require_content(path: Path) -> None:
    if path.is_dir():
        if not is_slide(path):
            raise SlideError(f"{path} is a folder. Choose a slide file in it.")
    elif not path.is_file():
        raise SlideError(f"{path} does not exist.")
    elif not path.stat().st_size:
        raise SlideError(f"{path.name} is empty. Copy or download it again.")
    elif path.suffix.lower() == ".mrxs" and not path.with_suffix("").is_dir():
        raise SlideError(
            f"{path.name} keeps its pixels in a folder named '{path.stem}', which is not beside "
            "it. Copy the folder too."
        )

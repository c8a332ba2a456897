"""The output folder of a prediction: one subfolder a slide, and two tables for them all."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tira_engine.bags.container import stamp_of
from tira_engine.errors import TiraError
from tira_engine.export.qupath import GEOJSON_FILE, write_geojson
from tira_engine.export.report import REPORT_FILE, write_report
from tira_engine.export.tables import (
    DESCRIPTORS_FILE,
    SCORES_FILE,
    TILES_FILE,
    descriptor_row,
    score_row,
    tile_frame,
    write_rows,
)
from tira_engine.files import draft_of
from tira_engine.names import safe_name
from tira_engine.prediction.result import Prediction
from tira_engine.prediction.result_file import RESULT_FILE, read_result, write_result
from tira_engine.tables import write_table

# The result file vouches for the others, so it is the last to come and the first to go.
_SLIDE_FILES = (TILES_FILE, GEOJSON_FILE, REPORT_FILE, RESULT_FILE)
_EARLIER = "earlier"
_MOST_LISTINGS = 5


def write_slide_folder(
    prediction: Prediction,
    out: Path,
    *,
    from_bounds_origin: bool = True,
    use_cache: bool = True,
    stamp: str = "",
) -> Path:
    """Write everything about one slide under `out`. What was there stays until all is written."""
    folder = out / safe_name(prediction.name)
    with draft_of(folder) as draft:
        write_table(tile_frame(prediction), draft / TILES_FILE)
        write_geojson(prediction, draft / GEOJSON_FILE, from_bounds_origin=from_bounds_origin)
        write_report(prediction, draft / REPORT_FILE, use_cache=use_cache)
        write_result(prediction, draft / RESULT_FILE, stamp)
        folder.mkdir(exist_ok=True)
        (folder / RESULT_FILE).unlink(missing_ok=True)
        for name in _SLIDE_FILES:
            (draft / name).replace(folder / name)
    with suppress(OSError):
        for name in _SLIDE_FILES:
            (folder / _EARLIER / name).unlink(missing_ok=True)
        (folder / _EARLIER).rmdir()
    return folder


def set_aside(out: Path, name: str) -> None:
    """Move a result that no longer holds to where it cannot be taken for the slide's."""
    folder = out / safe_name(name)
    for path in (folder / file for file in reversed(_SLIDE_FILES)):
        with suppress(OSError):
            if path.is_file():
                (folder / _EARLIER).mkdir(exist_ok=True)
                path.replace(folder / _EARLIER / path.name)


def finished_result(out: Path, name: str, stamp: str) -> Prediction | None:
    """A slide's result, if its folder is whole and was written under this stamp."""
    folder = out / safe_name(name)
    is_whole = all((folder / file).is_file() for file in _SLIDE_FILES)
    with suppress(TiraError):
        if is_whole and stamp_of(folder / RESULT_FILE) == stamp:
            return read_result(folder / RESULT_FILE)
    return None


def stored_results(files: Iterable[Path]) -> Iterator[Prediction]:
    """Without their tiles. One that is damaged, or is a copy under another name, is passed over."""
    for file in files:
        with suppress(TiraError):
            result = read_result(file, with_tiles=False)
            if safe_name(result.name).casefold() == file.parent.name.casefold():
                yield result


def other_result_files(out: Path, names: Iterable[str]) -> dict[Path, int]:
    """The results in `out` of slides other than these, each with the time of its writing."""
    taken, found = {safe_name(name).casefold() for name in names}, {}
    for file in sorted(out.glob(f"[!.]*/{RESULT_FILE}")):
        if file.parent.name.casefold() not in taken:
            with suppress(OSError):
                found[file] = file.stat().st_mtime_ns
    return found


def write_summary(predictions: Sequence[Prediction], out: Path) -> None:
    """Write `scores.csv` and `descriptors.csv`: these results, and then the others in `out`."""
    names, listed = [prediction.name for prediction in predictions], None
    # Another run may be adding to the folder, and the later of the two must list both.
    for _ in range(_MOST_LISTINGS):
        if (others := other_result_files(out, names)) == listed:
            return
        results, listed = [*predictions, *stored_results(others)], others
        write_rows(map(score_row, results), out / SCORES_FILE)
        write_rows(map(descriptor_row, results), out / DESCRIPTORS_FILE)


def write_outputs(prediction: Prediction, out: Path | str) -> Path:
    """Write one result as `tira predict` would, and return the slide's folder."""
    folder = write_slide_folder(prediction, Path(out))
    write_summary([prediction], Path(out))
    return folder

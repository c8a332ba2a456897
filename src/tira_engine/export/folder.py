"""The output folder of a prediction: one subfolder a slide, and two tables for them all."""

from collections.abc import Iterable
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
from tira_engine.files import safe_name
from tira_engine.prediction.result import Prediction
from tira_engine.prediction.result_file import RESULT_FILE, read_result, write_result
from tira_engine.tables import write_table


def write_slide_folder(
    prediction: Prediction,
    out: Path,
    *,
    from_bounds_origin: bool = True,
    use_cache: bool = True,
    stamp: str = "",
) -> Path:
    """Write everything about one slide under `out`, and return its folder."""
    folder = out / safe_name(prediction.name)
    # The result file goes first and comes last, so that it vouches for the three beside it.
    (folder / RESULT_FILE).unlink(missing_ok=True)
    write_table(tile_frame(prediction), folder / TILES_FILE)
    write_geojson(prediction, folder / GEOJSON_FILE, from_bounds_origin=from_bounds_origin)
    write_report(prediction, folder / REPORT_FILE, use_cache=use_cache)
    write_result(prediction, folder / RESULT_FILE, stamp)
    return folder


def finished_result(out: Path, name: str, stamp: str) -> Prediction | None:
    """A slide's result, if its folder is whole and was written under this stamp."""
    folder = out / safe_name(name)
    is_whole = all((folder / file).is_file() for file in (TILES_FILE, GEOJSON_FILE, REPORT_FILE))
    with suppress(TiraError):
        if is_whole and stamp_of(folder / RESULT_FILE) == stamp:
            return read_result(folder / RESULT_FILE)
    return None


def write_summary(predictions: Iterable[Prediction], out: Path) -> None:
    """Write `scores.csv` and `descriptors.csv`, with one row a result."""
    rows = [(score_row(prediction), descriptor_row(prediction)) for prediction in predictions]
    write_rows((scores for scores, _ in rows), out / SCORES_FILE)
    write_rows((descriptors for _, descriptors in rows), out / DESCRIPTORS_FILE)


def write_outputs(prediction: Prediction, out: Path | str) -> Path:
    """Write one result as `tira predict` would, and return the slide's folder."""
    folder = write_slide_folder(prediction, Path(out))
    write_summary([prediction], Path(out))
    return folder

"""The one-page HTML report of a slide. It is a single file that needs no network."""

import base64
import math
from datetime import date
from functools import partial
from importlib.metadata import version
from io import BytesIO
from pathlib import Path

import jinja2
from PIL import Image

from tira_engine.prediction.display.maps import heatmaps, top_tiles
from tira_engine.prediction.display.pictures import legend, map_pictures, slide_of, tile_picture
from tira_engine.prediction.result import Prediction
from tira_engine.slides.slide import Slide
from tira_engine.storage.files import write_text
from tira_engine.storage.places import without_folders
from tira_engine.topology.names import MEASURES

REPORT_FILE = "report.html"
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tira_engine.export"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(version=partial(version, "napari-tira"), today=date.today)
_TOP_TILES = 4


def write_report(prediction: Prediction, path: Path | str, *, use_cache: bool = True) -> None:
    """Write a result's report.

    Args:
        prediction: The result. Its maps are drawn on its slide, if that is still where it was.
        path: The HTML file to write. One that is there is replaced.
        use_cache: False writes nothing to the cache while checking that the slide is unchanged.
    """
    with slide_of(prediction, use_cache=use_cache) as slide:
        pictures = map_pictures(prediction, slide)
        gallery = _gallery(prediction, slide) if slide else {}
    page = TEMPLATES.get_template(REPORT_FILE).render(
        result=prediction,
        notes=[without_folders(note, prediction.source) for note in prediction.notes],
        pictures={key: data_url(picture) for key, picture in pictures.items()},
        heatmaps=heatmaps(prediction),
        legend=legend(prediction),
        gallery=gallery,
        descriptors=readable_descriptors(prediction),
    )
    write_text(Path(path), page)


def readable_descriptors(prediction: Prediction) -> dict[str, str]:
    """The descriptors as text, by their readable names. One that has no meaning is blank."""
    values = {label: prediction.descriptors.get(name, math.nan) for name, label in MEASURES.items()}
    return {label: "" if math.isnan(value) else f"{value:.3g}" for label, value in values.items()}


def _gallery(prediction: Prediction, slide: Slide) -> dict[str, list[str]]:
    tiling = prediction.tiling
    assert tiling.xy_px is not None
    return {
        caption: [
            data_url(tile_picture(slide, xy, tiling.tile_px, 160)) for xy in tiling.xy_px[rows]
        ]
        for caption, rows in top_tiles(prediction, _TOP_TILES).items()
    }


def data_url(picture: Image.Image) -> str:
    buffer = BytesIO()
    picture.save(buffer, "jpeg", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()

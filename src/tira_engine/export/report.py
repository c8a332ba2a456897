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

from tira_engine.core.tissue import TISSUES
from tira_engine.export.maps import FLAW_COLORS, INTERFACE_COLOR, heatmaps, top_tiles
from tira_engine.export.pictures import map_pictures, slide_of, tile_picture
from tira_engine.prediction.result import Prediction
from tira_engine.slides.quality import FLAW_LABELS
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


def write_report(prediction: Prediction, path: Path, *, use_cache: bool = True) -> None:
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
    write_text(path, page)


def legend(prediction: Prediction) -> dict[str, str]:
    """Colors by label, of the classes and of whatever else is drawn with them."""
    colors = {tissue.label: tissue.color for tissue in TISSUES}
    flaws = set(prediction.tiling.flawed[:, 2].tolist())
    colors |= {label: FLAW_COLORS[flaw] for flaw, label in FLAW_LABELS.items() if flaw in flaws}
    return colors | ({} if prediction.maps.interface is None else {"Interface": INTERFACE_COLOR})


def readable_descriptors(prediction: Prediction) -> dict[str, str]:
    """Values as text by readable name, blank where a value has no meaning."""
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

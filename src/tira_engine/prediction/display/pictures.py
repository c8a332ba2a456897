"""Small pictures of a result, drawn on its slide.

The slide's label and macro images are never used, since they may show a patient's name.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgba_array
from PIL import Image, ImageDraw, ImageOps

from tira_engine.bags.bag import Tiling
from tira_engine.core.arrays import Floats, Ints
from tira_engine.core.errors import SlideError
from tira_engine.prediction.display.maps import FLAW_COLORS, INTERFACE_COLOR, heatmaps, outline_px
from tira_engine.prediction.result import Piece, Prediction
from tira_engine.slides.grid import Grid
from tira_engine.slides.opening import open_slide
from tira_engine.slides.overview import read_overview
from tira_engine.slides.quality import FLAW_LABELS, Flaw
from tira_engine.slides.slide import Box, Size, Slide
from tira_engine.storage.cache import content_digest
from tira_engine.storage.files import writing

_SIDE_PX = 700
_OPACITY = 0.75
_TISSUE_GREY = (0.9, 0.9, 0.9, 1.0)
_MOST_NUMBERED = 24


@contextmanager
def slide_of(prediction: Prediction, *, use_cache: bool = True) -> Iterator[Slide | None]:
    """The result's slide, or None if it has none, or it has moved or changed."""
    source = prediction.tiling.slide
    try:
        slide = open_slide(source.path) if source else None
    except (SlideError, OSError):
        slide = None
    if slide is None or source is None:
        yield None
        return
    with slide:
        is_same = content_digest(slide.files(), remember=use_cache) == source.digest
        yield slide if is_same else None


@dataclass(frozen=True, eq=False)
class _Canvas:
    """A picture of the part of the slide that has tiles."""

    image: Image.Image
    origin_px: Ints
    scale: float
    tile_px: int

    def painted(self, xy_px: Ints, rgba: Floats) -> Image.Image:
        layer = Image.new("RGBA", self.image.size)
        draw = ImageDraw.Draw(layer)
        corners = np.hstack([xy_px, xy_px + self.tile_px]) - np.tile(self.origin_px, 2)
        boxes = np.rint(corners * self.scale).astype(int).tolist()
        colors = (255 * rgba * [1, 1, 1, _OPACITY]).astype(int).tolist()
        for (left, top, right, bottom), color in zip(boxes, colors, strict=True):
            draw.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), tuple(color))
        return Image.alpha_composite(self.image.convert("RGBA"), layer).convert("RGB")

    def faded(self) -> "_Canvas":
        """In pale grey, so that the stain's purple is not taken for a heatmap's."""
        grey = self.image.convert("L")
        return replace(self, image=Image.blend(grey, Image.new("L", grey.size, "white"), 0.5))

    def outlined(self, image: Image.Image, xy_px: Ints) -> Image.Image:
        draw = ImageDraw.Draw(image)
        for ends in (outline_px(xy_px, self.tile_px) - self.origin_px) * self.scale:
            draw.line(ends.ravel().tolist(), INTERFACE_COLOR, 2)
        return image

    def numbered(self, pieces: Sequence[Piece]) -> Image.Image:
        """The slide with a number on each of the largest pieces, if there are several."""
        image = self.image.copy()
        draw = ImageDraw.Draw(image)
        for number, piece in enumerate(pieces[:_MOST_NUMBERED] if len(pieces) > 1 else (), 1):
            x, y = ((np.array(piece.center_px) - self.origin_px) * self.scale).tolist()
            draw.text(
                (x, y),
                str(number),
                "black",
                anchor="mm",
                font_size=22,
                stroke_width=2,
                stroke_fill="white",
            )
        return image


def bounds_px(tiling: Tiling) -> tuple[Ints, Ints]:
    """The top-left and bottom-right (x, y) of the box around all tiles, which the pictures show."""
    assert tiling.xy_px is not None
    corners = np.concatenate([tiling.xy_px, tiling.flawed[:, :2]])
    return corners.min(axis=0), corners.max(axis=0) + tiling.tile_px


def _canvas(tiling: Tiling, xy_px: Ints, slide: Slide | None) -> _Canvas:
    """The slide's own picture, or without a slide the tiles in grey, which shows their shape."""
    origin, end = bounds_px(tiling)
    scale = _SIDE_PX / float((end - origin).max())
    width, height = np.maximum(1, np.rint((end - origin) * scale)).astype(int).tolist()
    blank = _Canvas(Image.new("RGB", (width, height), "white"), origin, scale, tiling.tile_px)
    if slide is None or tiling.slide is None:
        return replace(blank, image=blank.painted(xy_px, np.tile(_TISSUE_GREY, (len(xy_px), 1))))
    box = Box(*origin.tolist(), *(end - origin).tolist())
    return replace(blank, image=_slide_picture(slide, tiling.slide.grid, box, (width, height)))


def _slide_picture(slide: Slide, grid: Grid, box: Box, size: tuple[int, int]) -> Image.Image:
    """A picture of a level-0 box at this size, white outside the grid. Only the box is read."""
    cell_px = math.ceil(size[0] / box.width * grid.tile_px)
    overview = read_overview(slide, grid, cell_px, within=box)
    edges = np.array([box.x, box.y, box.x + box.width, box.y + box.height])
    left, top, right, bottom = np.rint(edges * cell_px / grid.tile_px).astype(int).tolist()
    image = Image.new("RGB", (max(1, right - left), max(1, bottom - top)), "white")
    x, y, whole = max(0, left), max(0, top), overview.whole
    part = Box(x, y, min(right, whole.width) - x, min(bottom, whole.height) - y)
    if min(part.width, part.height) > 0:
        image.paste(Image.fromarray(overview.read(part)), (x - left, y - top))
    return image.resize(size, Image.Resampling.LANCZOS)


def map_pictures(prediction: Prediction, slide: Slide | None) -> dict[str, Image.Image]:
    """The pictures that a result has, under "slide", "tissue", "attention" and its tasks."""
    tiling, maps = prediction.tiling, prediction.maps
    if tiling.xy_px is None or not tiling.count or not tiling.tile_px:
        return {}
    canvas = _canvas(tiling, tiling.xy_px, slide)
    pictures = {"slide": canvas.numbered(prediction.pieces)} if slide else {}
    if maps.probabilities is not None:
        classes = prediction.tissues.classes
        colors = [classes[index].color for index in maps.probabilities.argmax(axis=1)]
        colors += [FLAW_COLORS[Flaw(flaw)] for flaw in tiling.flawed[:, 2]]
        corners = np.concatenate([tiling.xy_px, tiling.flawed[:, :2]])
        pictures["tissue"] = canvas.painted(corners, to_rgba_array(colors))
    backdrop = canvas.faded() if slide else canvas
    for key, heatmap in heatmaps(prediction).items():
        pictures[key] = backdrop.painted(
            tiling.xy_px, heatmap.rgba(np.interp(heatmap.values, heatmap.limits, (0, 1)))
        )
    if maps.interface is not None:
        for key in {"tissue", "attention"} & set(pictures):
            canvas.outlined(pictures[key], tiling.xy_px[maps.interface])
    return pictures


def legend(prediction: Prediction) -> dict[str, str]:
    """The tissue map's colors by label: its classes, any flaws and the interface."""
    colors = {tissue.label: tissue.color for tissue in prediction.tissues}
    flaws = set(prediction.tiling.flawed[:, 2].tolist())
    colors |= {label: FLAW_COLORS[flaw] for flaw, label in FLAW_LABELS.items() if flaw in flaws}
    return colors | ({} if prediction.maps.interface is None else {"Interface": INTERFACE_COLOR})


def tile_picture(slide: Slide, xy_px: Ints, tile_px: int, side_px: int) -> Image.Image:
    """The tile with this top-left corner, scaled to `side_px`."""
    x, y = xy_px.tolist()
    box = Box(x, y, min(tile_px, slide.size.width_px - x), min(tile_px, slide.size.height_px - y))
    return Image.fromarray(slide.read_scaled(box, Size(side_px, side_px)))


def write_contact_sheet(prediction: Prediction, path: Path) -> None:
    """The slide and its maps side by side, as one picture file."""
    with slide_of(prediction) as slide:
        pictures = list(map_pictures(prediction, slide).values())[:4]
    sheet = np.hstack([np.asarray(ImageOps.expand(picture, 4, "white")) for picture in pictures])
    with writing(path) as draft:
        Image.fromarray(sheet).save(draft, "png")

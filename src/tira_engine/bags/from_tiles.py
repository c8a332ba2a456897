"""From tile images, in a folder or a zip, to a bag without coordinates."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from tira_engine.bags.bag import Bag, Tiling
from tira_engine.bags.options import EmbedOptions, open_encoder
from tira_engine.bags.tile_image import AnyPath, TileImage
from tira_engine.bags.views import Fields, embed_all, embed_views
from tira_engine.core.arrays import Ints, Pixels
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, quiet
from tira_engine.core.threads import READERS
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.slides.fields import rows_among_fields
from tira_engine.slides.quality import stain_problem
from tira_engine.slides.readers import PICTURE_SUFFIXES, TIFF_SUFFIXES

_JUDGED_FIELDS = 32


def visible_in(folder: AnyPath) -> list[AnyPath]:
    """A folder's entries by name, without the hidden ones that systems leave."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda entry: entry.name)


def tile_images(folder: AnyPath) -> list[AnyPath]:
    suffixes = PICTURE_SUFFIXES + TIFF_SUFFIXES
    return [entry for entry in visible_in(folder) if entry.name.lower().endswith(suffixes)]


def embed_tile_images(
    files: Sequence[AnyPath],
    name: str,
    spec: EncoderSpec,
    options: EmbedOptions,
    on_progress: OnProgress = quiet,
) -> Bag:
    if not files:
        text = (
            f"{name} holds no tile images (PNG, JPEG or TIFF). For a folder of slides or feature "
            "files, take each input that `find_inputs` gives."
        )
        raise TiraError(Note("no_inputs", text, name=name))
    if options.region is not None:
        text = f"A region cannot be applied to {name}: tile images have no positions."
        raise TiraError(Note("needs_positions", text, name=name))
    images = _drawn_images(files, spec, options)
    names = [image.file.name for image in images for _ in range(len(image.cells))]
    fields = _fields(images, options.max_tiles)
    encoder = open_encoder(spec, options, on_progress)
    features = embed_all(encoder, fields, "Embedding tiles", on_progress)
    views = embed_views(encoder, fields, name, options.augmentation, on_progress)
    judged = [fields.read(n) for n in range(0, fields.count, 1 + fields.count // _JUDGED_FIELDS)]
    total = round(len(names) * len(files) / len(images))
    reading = max((image.reading for image in images), key=lambda one: len(one.notes()))
    tiling = Tiling(len(features), total, files=tuple(names[: len(features)]), tile_reading=reading)
    return Bag(name, features, spec.recipe, tiling, encoder.precision, views, stain_problem(judged))


def _drawn_images(
    files: Sequence[AnyPath], spec: EncoderSpec, options: EmbedOptions
) -> list[TileImage]:
    """A seeded draw of as many images as `max_tiles` needs, in the order of `files`."""
    drawn, tiles = {}, 0
    for index in np.random.default_rng(options.seed).permutation(len(files)).tolist():
        drawn[index] = TileImage.of(files[index], spec, options.mpp)
        tiles += len(drawn[index].cells)
        if tiles >= (options.max_tiles or math.inf):
            break
    return [drawn[index] for index in sorted(drawn)]


def _fields(images: Sequence[TileImage], max_tiles: int | None) -> Fields:
    across = images[0].spec.tiles_across
    found: list[tuple[TileImage, Ints]] = []
    rows = []
    for image in images:
        fields, own_rows = rows_among_fields(image.cells, across)
        rows.append(len(found) * across**2 + own_rows)
        found += [(image, field) for field in fields]
    # An image's fields come one after another, so it is decoded about once.
    decoded = functools.lru_cache(maxsize=READERS + 1)(TileImage.pixels)

    def read(number: int) -> Pixels:
        image, field = found[number]
        return image.field(decoded(image), field)

    return Fields(read, len(found), np.concatenate(rows)[:max_tiles], across)

"""From tile images, in a folder or a zip, to a bag without coordinates."""

import zipfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from tira_engine.arrays import Pixels
from tira_engine.bags.bag import Bag, Tiling
from tira_engine.bags.options import EmbedOptions, open_encoder
from tira_engine.bags.views import embed_all, embed_views
from tira_engine.encoders.recipe import USUAL_MPP
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.errors import ResolutionError, TiraError
from tira_engine.progress import OnProgress, quiet
from tira_engine.slides.opening import PICTURE_SUFFIXES, TIFF_SUFFIXES, read_picture
from tira_engine.slides.quality import stain_problem
from tira_engine.slides.resolution import resolve
from tira_engine.slides.survey import require_fine_enough

AnyPath = Path | zipfile.Path
_JUDGED_TILES = 32
_USUAL_PX = 224


def visible_in(folder: AnyPath) -> list[AnyPath]:
    """A folder's entries by name, without the hidden ones that systems leave."""
    entries = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted(entries, key=lambda entry: entry.name)


def tile_images(folder: AnyPath) -> list[AnyPath]:
    suffixes = PICTURE_SUFFIXES + TIFF_SUFFIXES
    return [entry for entry in visible_in(folder) if entry.name.lower().endswith(suffixes)]


def read_tile_image(file: AnyPath, spec: EncoderSpec, mpp: float | None) -> Pixels:
    """One tile from one image: its middle if it is larger, mirrored outward if it is smaller."""
    rgb = read_picture(BytesIO(file.read_bytes()), file.name)
    if mpp is None and rgb.shape[:2] != (_USUAL_PX, _USUAL_PX):
        raise ResolutionError(
            f"{file.name} is {rgb.shape[1]} x {rgb.shape[0]} px, but tiles are {_USUAL_PX} px at "
            f"{USUAL_MPP:g} um/px."
        )
    field_px = round(spec.tile_um / (mpp or USUAL_MPP))
    margins = [max(0, field_px - side + 1) // 2 for side in rgb.shape[:2]]
    rgb = np.pad(rgb, [(margins[0],) * 2, (margins[1],) * 2, (0, 0)], "reflect")
    top, left = ((side - field_px) // 2 for side in rgb.shape[:2])
    field = Image.fromarray(rgb[top : top + field_px, left : left + field_px])
    return np.asarray(field.resize((spec.input_px,) * 2, Image.Resampling[spec.resize.upper()]))


def embed_tile_images(
    files: Sequence[AnyPath],
    name: str,
    spec: EncoderSpec,
    options: EmbedOptions,
    on_progress: OnProgress = quiet,
) -> Bag:
    if not files:
        raise TiraError(f"{name} holds no tile images (PNG, JPEG or TIFF).")
    if options.region is not None:
        raise TiraError(f"A region cannot be applied to {name}: tile images have no positions.")
    if options.mpp is not None:
        require_fine_enough(resolve(name, None, options.mpp).mpp, spec.recipe.mpp)
    drawn = np.random.default_rng(options.seed).permutation(len(files))[: options.max_tiles]
    chosen = [files[index] for index in np.sort(drawn)]

    def read(number: int) -> Pixels:
        return read_tile_image(chosen[number], spec, options.mpp)

    encoder = open_encoder(spec, options, on_progress)
    features = embed_all(encoder, read, len(chosen), "Embedding tiles", on_progress)
    views = embed_views(encoder, read, len(chosen), name, options.augmentation, on_progress)
    judged = [read(number) for number in range(0, len(chosen), 1 + len(chosen) // _JUDGED_TILES)]
    tiling = Tiling(len(chosen), len(files), files=tuple(file.name for file in chosen))
    return Bag(name, features, spec.recipe, tiling, encoder.precision, views, stain_problem(judged))

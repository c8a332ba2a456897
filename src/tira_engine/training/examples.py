"""The tissue classifier's examples: class folders of tile images or feature files, as bags."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from tira_engine.bags.bag import Bag, Tiling
from tira_engine.bags.feature_file import read_bag
from tira_engine.bags.from_tiles import embed_tile_images, tile_images, visible_in
from tira_engine.bags.options import EmbedOptions
from tira_engine.bags.subset import restrict
from tira_engine.bags.tile_image import AnyPath
from tira_engine.core.arrays import Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, Progress, quiet
from tira_engine.core.tissue import DEFAULT_TISSUES, REQUIRED_CODES, TissueSet
from tira_engine.encoders.lookup import find_encoder
from tira_engine.encoders.registry import EncoderSpec
from tira_engine.storage import cache
from tira_engine.training.magnification import embed_mosaics

ADENOMA = "ADE"
_NOT = "NOT-"


@dataclass(frozen=True, eq=False)
class Examples:
    """What a tissue classifier for these `tissues` learns from.

    Each class folder gives one bag of its images, and one for each of its feature files. A bag's
    name is its folder's. `mosaics` are the examples of scale that `embed_mosaics` makes.
    """

    bags: tuple[Bag, ...]
    mosaics: tuple[Floats, Floats] | None = None
    tissues: TissueSet = DEFAULT_TISSUES


def classes_of(label: str, tissues: TissueSet) -> set[str]:
    """The codes of the classes that a folder's tiles may have, or none if its name is no label.

    STR is one class, STR+MUS either of two, and NOT-TUM any but one. An adenoma is a tumor.
    """
    named = {"TUM"} if label == ADENOMA else set(label.removeprefix(_NOT).split("+"))
    if not named <= set(tissues.codes):
        return set()
    return set(tissues.codes) - named if label.startswith(_NOT) else named


def embed_examples(
    sources: Sequence[Path],
    encoder: str,
    options: EmbedOptions,
    tissues: TissueSet,
    on_progress: OnProgress = quiet,
) -> Examples:
    spec = find_encoder(encoder, options.tile_um, options.encoder_dir, on_progress)
    with ExitStack() as stack:
        folders = [
            found for path in sources for found in _class_folders(_root(path, stack), path, tissues)
        ]
        _require_classes([folder.name.upper() for folder in folders], tissues)
        bags = [bag for one in folders for bag in folder_bags(one, spec, options, on_progress)]
        listed = [tile_images(one) for one in folders if one.name.upper() != "BACK"]
        groups = [files[: options.max_tiles] for files in listed if files]
        mosaics = embed_mosaics(groups, spec, options, on_progress) if groups else None
        return Examples(tuple(bags), mosaics, tissues)


def folder_bags(
    folder: AnyPath, spec: EncoderSpec, options: EmbedOptions, on_progress: OnProgress = quiet
) -> Iterator[Bag]:
    """The bags of one class folder."""
    label, images = folder.name.upper(), tile_images(folder)
    stored = sorted(folder.glob("[!.]*.h5")) if isinstance(folder, Path) else []

    def report(step: Progress) -> None:
        on_progress(replace(step, stage=f"{label}: {step.stage}"))

    if images or not stored:
        yield _embedded(images, label, spec, options, report)
    for path in stored:
        bag = read_bag(path)
        spec.recipe.require_same(bag.recipe, of=path.name, needed_by="this tissue classifier")
        limit = EmbedOptions(max_tiles=options.max_tiles, seed=options.seed)
        yield replace(restrict(bag, limit), name=label)


def _embedded(
    images: Sequence[AnyPath],
    label: str,
    spec: EncoderSpec,
    options: EmbedOptions,
    on_progress: OnProgress,
) -> Bag:
    """Embed one folder's images. They are cached, so changing one folder does not redo the rest."""
    contents = [(file.name, hashlib.sha256(file.read_bytes()).hexdigest()) for file in images]
    settings = (options.mpp, options.max_tiles, options.precision, options.seed)
    key = (contents, label, spec.recipe, settings, options.augmentation)
    entry = cache.CacheEntry("examples", *key, enabled=options.use_cache)
    for part in entry.parts():
        tiling = Tiling(len(part["files"]), int(part["total"]), files=tuple(part["files"].tolist()))
        precision = str(part["precision"])
        return Bag(label, part["features"], spec.recipe, tiling, precision, part.get("views"))
    bag = embed_tile_images(images, label, spec, options, on_progress)
    tiles = {"files": bag.tiling.files, "total": bag.tiling.total}
    entry.add(features=bag.features, views=bag.views, precision=bag.precision, **tiles)
    if options.use_cache:
        cache.prune(cache.limit_bytes())
    return bag


def _root(path: Path, stack: ExitStack) -> AnyPath:
    if path.is_dir():
        return path
    if not zipfile.is_zipfile(path):
        text = f"{path} is neither a folder nor a complete zip file."
        raise TiraError(Note("no_class_folders", text, file=str(path)))
    return zipfile.Path(stack.enter_context(zipfile.ZipFile(path)))


def _class_folders(root: AnyPath, source: Path, tissues: TissueSet) -> list[AnyPath]:
    folders = [entry for entry in visible_in(root) if entry.is_dir()]
    # The public zips wrap their class folders in one more.
    if len(folders) == 1 and not classes_of(folders[0].name.upper(), tissues):
        folders = [entry for entry in visible_in(folders[0]) if entry.is_dir()] or folders
    unknown = tuple(one.name for one in folders if not classes_of(one.name.upper(), tissues))
    if unknown or not folders:
        text = (
            f"{source} must hold folders named {', '.join(tissues.codes)}, or such as STR+LYM and "
            f"NOT-TUM. It has {', '.join(unknown[:9]) or 'none'}."
        )
        raise TiraError(Note("unknown_class_folders", text, folders=unknown))
    return folders


def _require_classes(labels: Sequence[str], tissues: TissueSet) -> None:
    if ADENOMA in tissues:
        text = f"{ADENOMA} cannot be a class of its own. A folder of that name is adenoma, a tumor."
        raise TiraError(Note("bad_tissue_class", text, codes=(ADENOMA,)))
    known = [classes_of(label, tissues) for label in labels]
    if missing := tuple(sorted(code for code in REQUIRED_CODES if {code} not in known)):
        text = f"The descriptors need tiles of {', '.join(missing)}. Add such a folder."
        raise TiraError(Note("missing_class_folders", text, codes=missing))

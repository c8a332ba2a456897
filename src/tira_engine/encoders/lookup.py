"""From an encoder's name to its record, with the user's tile size and their copy of its weights."""

import json
import re
from dataclasses import replace
from pathlib import Path

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, quiet
from tira_engine.encoders.recipe import Recipe
from tira_engine.encoders.registry import ENCODERS, TIMM_PREFIX, EncoderSpec, WeightFile
from tira_engine.encoders.spellings import our_name
from tira_engine.encoders.weights import download, file_at_hand, locate_weights
from tira_engine.storage.cache import remembered_sha256

TILE_UM_RANGE = (16.0, 4096.0)


def canonical_name(name: str) -> str:
    """One of our names, or a timm model as 'timm:owner/repository'."""
    bare = re.sub(rf"^({TIMM_PREFIX})?(hf[-_]hub:)?", "", name)
    if ours := our_name(bare):
        return ours
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", bare):
        return TIMM_PREFIX + bare
    import timm

    try:
        known = timm.get_pretrained_cfg(bare)
    except RuntimeError:  # A known architecture with an unknown tag.
        known = None
    if known is None or not known.hf_hub_id:
        text = (
            f"There is no encoder '{name}'. Choose one of {', '.join(ENCODERS)}, or a timm model "
            "such as resnet50.a1_in1k."
        )
        raise TiraError(Note("unknown_encoder", text, encoder=name))
    return TIMM_PREFIX + known.hf_hub_id


def described_encoder(name: str, folder: Path | str | None = None) -> EncoderSpec:
    """An encoder's record, found without its weights. A timm model needs its `config.json`."""
    name = canonical_name(name)
    return ENCODERS.get(name) or _timm_spec(name, folder)


def find_encoder(
    name: str,
    tile_um: float | None = None,
    folder: Path | str | None = None,
    on_progress: OnProgress = quiet,
) -> EncoderSpec:
    """An encoder's record, complete enough to give its recipe.

    If we do not know the hash of its weights, they are found or downloaded, and hashed.
    """
    spec = described_encoder(name, folder)
    if tile_um is not None:
        if not TILE_UM_RANGE[0] <= tile_um <= TILE_UM_RANGE[1]:
            text = "A tile's side must be from {:g} to {:g} um.".format(*TILE_UM_RANGE)
            raise TiraError(Note("bad_option", text, option="tile_um"))
        spec = replace(spec, tile_um=float(tile_um))
    if spec.weights.sha256:
        return spec
    return replace(spec, found_sha256=remembered_sha256(locate_weights(spec, folder, on_progress)))


def encoder_for(
    recipe: Recipe, folder: Path | str | None = None, on_progress: OnProgress = quiet
) -> EncoderSpec:
    """The encoder that makes a model's features."""
    if recipe.encoder not in ENCODERS and not recipe.encoder.startswith(TIMM_PREFIX):
        text = (
            f"This model was trained on another tool's features ({recipe}), which cannot be "
            "computed here. Give it feature files made the same way."
        )
        raise TiraError(Note("needs_feature_files", text, encoder=recipe.encoder))
    spec = find_encoder(recipe.encoder, recipe.tile_um, folder, on_progress)
    if differences := recipe.differences(spec.recipe):
        text = (
            f"The {spec.name} at hand does not give the features that the model was trained on: "
            f"{'; '.join(differences)}. Use the same weight file, or give it feature files."
        )
        raise TiraError(Note("wrong_weights", text, encoder=spec.name))
    return spec


def _timm_spec(name: str, folder: Path | str | None) -> EncoderSpec:
    """As the repository's own config.json describes it. The whole tile is used, uncropped."""
    import timm
    import torch

    repo = name.removeprefix(TIMM_PREFIX)
    source = WeightFile(repo, "main", "config.json")
    path = file_at_hand(source, folder) or download(source)
    try:
        config = json.loads(path.read_bytes())
        transform, arguments = config.get("pretrained_cfg", config), config.get("model_args", {})
        if "global_pool" in config:
            arguments = {"global_pool": config["global_pool"]} | arguments
        arguments = {key: value for key, value in arguments.items() if key != "num_classes"}
        with torch.device("meta"):
            blank = timm.models.model_entrypoint(config["architecture"])(num_classes=0, **arguments)
        return EncoderSpec(
            name=name,
            licence=transform.get("license") or f"see {source.page}",
            weights=WeightFile(repo, "main", "model.safetensors", None, ("pytorch_model.bin",)),
            architecture=config["architecture"],
            arguments=arguments,
            pooling="model output",
            width=getattr(blank, "head_hidden_size", blank.num_features),
            input_px=int(transform["input_size"][-1]),
            mean=tuple(transform["mean"]),
            std=tuple(transform["std"]),
            resize="bilinear" if transform.get("interpolation") == "bilinear" else "bicubic",
        )
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        text = f"{path} does not describe a model that timm {timm.__version__} can build ({error})."
        raise TiraError(Note("unknown_encoder", text, encoder=name)) from error

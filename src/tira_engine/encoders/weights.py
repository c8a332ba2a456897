"""Finding an encoder's weight file: in the user's folder, in the hub's cache, or by download."""

import os
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from tira_engine.encoders.registry import EncoderSpec
from tira_engine.errors import TiraError
from tira_engine.files import sha256
from tira_engine.progress import OnProgress, Progress, quiet

FOLDER_VARIABLE = "TIRA_ENCODER_DIR"


def locate_weights(
    spec: EncoderSpec, folder: Path | None = None, on_progress: OnProgress = quiet
) -> Path:
    """The checked weight file. The hub is contacted only if no copy is at hand."""
    path = weights_at_hand(spec, folder) or _download(spec, on_progress)
    if sha256(path) != spec.weights.sha256:
        raise TiraError(
            f"{path} is not the weight file of {spec.name}: it is damaged or belongs to another "
            f"model. Replace it with {spec.weights.filename} from {_page(spec)}."
        )
    return path


def _in_folder(spec: EncoderSpec, folder: Path) -> Path:
    source = spec.weights
    for path in (folder / source.repo.split("/")[1] / source.filename, folder / source.filename):
        if path.is_file():
            return path
    raise TiraError(f"{folder} holds no {source.filename}. Download it from {_page(spec)}.")


def weights_at_hand(spec: EncoderSpec, folder: Path | None = None) -> Path | None:
    """The file in the user's folder if they named one, or else in the hub's cache."""
    if named := folder or os.environ.get(FOLDER_VARIABLE):
        return _in_folder(spec, Path(named))
    source = spec.weights
    cached = huggingface_hub.try_to_load_from_cache(
        source.repo, source.filename, revision=source.revision
    )
    return Path(cached) if isinstance(cached, str) else None


def _download(spec: EncoderSpec, on_progress: OnProgress) -> Path:
    source = spec.weights
    on_progress(Progress(f"Downloading {spec.name} ({spec.licence}), once only"))
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(
            huggingface_hub.hf_hub_download(source.repo, source.filename, revision=source.revision)
        )
    except (LocalEntryNotFoundError, HfHubHTTPError) as error:
        raise TiraError(
            f"The weights of {spec.name} could not be downloaded. Connect to the internet once, "
            f"or put {source.filename} from {_page(spec)} in a folder and name it with "
            f"--encoder-dir or {FOLDER_VARIABLE}."
        ) from error


def _page(spec: EncoderSpec) -> str:
    return f"https://huggingface.co/{spec.weights.repo}"

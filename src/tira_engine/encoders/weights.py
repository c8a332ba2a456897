"""Finding an encoder's files: in the user's folder, in the hub's cache, or by download."""

import os
from itertools import product
from pathlib import Path

import huggingface_hub
import huggingface_hub.constants
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.progress import OnProgress, Progress, quiet
from tira_engine.encoders.registry import EncoderSpec, WeightFile
from tira_engine.storage.files import sha256

FOLDER_VARIABLE = "TIRA_ENCODER_DIR"


def locate_weights(
    spec: EncoderSpec, folder: Path | str | None = None, on_progress: OnProgress = quiet
) -> Path:
    """The weight file, checked if its hash is known. The hub is asked only if none is at hand."""
    path = file_at_hand(spec.weights, folder)
    if path is None:
        on_progress(Progress(f"Downloading {spec.name} ({spec.licence}), once only"))
        path = download(spec.weights)
    if spec.weights.sha256 and sha256(path) != spec.weights.sha256:
        raise wrong_file(spec, path, "it is damaged or belongs to another model")
    return path


def wrong_file(spec: EncoderSpec, path: Path, reason: str) -> TiraError:
    text = (
        f"{path} is not the weight file of {spec.name}: {reason}. Replace it with "
        f"{spec.weights.filename} from {spec.weights.page}."
    )
    return TiraError(Note("wrong_weights", text, encoder=spec.name))


def file_at_hand(source: WeightFile, folder: Path | str | None = None) -> Path | None:
    """The file in the user's folder if they named one, or else in the hub's cache."""
    if named := folder or os.environ.get(FOLDER_VARIABLE):
        return _in_folder(source, Path(named))
    # Another program will have fetched the latest revision, and the recipe records the file's hash.
    revisions = (source.revision,) if source.sha256 else (source.revision, "main")
    names = (source.filename, *source.other_names)
    for revision, repo, name in product(revisions, _cached_spellings(source.repo), names):
        cached = huggingface_hub.try_to_load_from_cache(repo, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
    return None


def _cached_spellings(repo: str) -> list[str]:
    """The hub ignores letter case, but its cache keeps a repository under the name asked for."""
    cache = Path(huggingface_hub.constants.HF_HUB_CACHE)
    found = _in_any_case(cache, f"models--{repo.replace('/', '--')}")
    return [place.name.removeprefix("models--").replace("--", "/") for place in found]


def _in_any_case(folder: Path, name: str) -> list[Path]:
    """The entries of a folder that have this name, the one that is spelt just so first."""
    found = (entry for entry in folder.glob("*") if entry.name.casefold() == name.casefold())
    return sorted(found, key=lambda entry: (entry.name != name, entry.name))


def _in_folder(source: WeightFile, folder: Path) -> Path:
    for place in (*_in_any_case(folder, source.repo.split("/")[1]), folder):
        for name in (source.filename, *source.other_names):
            if (place / name).is_file():
                return place / name
    text = f"{folder} holds no {source.filename}. Download it from {source.page}."
    raise TiraError(Note("no_weights", text, page=source.page))


def download(source: WeightFile) -> Path:
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    for name in (source.filename, *source.other_names):
        try:
            return Path(
                huggingface_hub.hf_hub_download(source.repo, name, revision=source.revision)
            )
        except (LocalEntryNotFoundError, HfHubHTTPError) as error:
            if (status := _status(error)) != 404:
                raise TiraError(
                    Note("no_weights", _why_not(source, status), page=source.page)
                ) from error
    raise TiraError(Note("no_weights", _why_not(source, 404), page=source.page))


def _status(error: BaseException) -> int | None:
    """The hub's answer, if there was one. Its client reports some refusals as a missing file."""
    answers = (one for one in (error, error.__cause__) if isinstance(one, HfHubHTTPError))
    return next((answer.response.status_code for answer in answers), None)


def _why_not(source: WeightFile, status: int | None) -> str:
    if status in (401, 403):
        return (
            f"{source.repo} is gated, or is not public. Accept its terms at {source.page}, and "
            "once access is granted, log in with `hf auth login`."
        )
    if status == 404:
        return f"The hub has no {source.filename} at {source.page}. Check the name."
    return (
        f"{source.repo} could not be downloaded, because the hub cannot be reached. Connect to the "
        f"internet once, or put {source.filename} from {source.page} in a folder and name it in "
        f"the variable {FOLDER_VARIABLE}."
    )

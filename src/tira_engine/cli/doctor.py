"""`tira doctor`: what is installed, and what to do about whatever is not."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import typer

from tira_engine.cli.console import complain, say
from tira_engine.core.errors import TiraError, explain
from tira_engine.storage.files import cache_dir, write_text

_SHARED = Path(sysconfig.get_path("data")) / "share" / "napari-tira"
_LIBRARIES = "install-libraries.sh"


def window_obstacle() -> str | None:
    """Why no window can be opened here, or None. Ask first: Qt would abort the program."""
    if not any(find_spec(binding) for binding in ("PySide6", "PyQt6", "PyQt5")):
        return 'Qt is not installed. Add it with: pip install "napari-tira[viewer]".'
    if sys.platform != "linux":
        return None
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "There is no display."
    probe = [sys.executable, "-c", "from qtpy.QtWidgets import QApplication; QApplication([])"]
    if subprocess.run(probe, capture_output=True).returncode:
        return f"Qt cannot open the display. Add its libraries with: sh {_SHARED / _LIBRARIES}."
    return None


def _program() -> str:
    command = Path(sysconfig.get_path("scripts")) / ("tira.exe" if os.name == "nt" else "tira")
    return f"{command}, version {version('napari-tira')}, Python {sys.version.split()[0]}"


def _slides() -> str:
    import openslide

    return f"OpenSlide {openslide.__library_version__}, tifffile {version('tifffile')}"


def _computing() -> str:
    from tira_engine.core.devices import best_device
    from tira_engine.encoders import network  # noqa: F401

    return f"{best_device()}, torch {version('torch')}, timm {version('timm')}"


def _starter() -> str:
    from tira_engine.encoders.lookup import find_encoder
    from tira_engine.encoders.weights import file_at_hand
    from tira_engine.models.folder import load_model

    spec = find_encoder(load_model().card.recipe.encoder)
    state = "is at hand" if file_at_hand(spec.weights) else "will be downloaded at first use"
    return f"whole; its encoder, {spec.name}, {state}"


def _cache() -> str:
    try:
        write_text(cache_dir() / "writable", "")
    except OSError as error:
        raise TiraError(f"{explain(error)} TIRA_CACHE_DIR names another place.") from error
    return str(cache_dir())


def _viewer() -> str:
    return window_obstacle() or f"napari {version('napari')}"


def _qupath_script() -> str:
    script = _SHARED / "qupath/run_tira.groovy"
    if not script.is_file():
        raise TiraError("It was not installed. Take it from resources/qupath in the source.")
    return str(script)


_CHECKS: dict[str, Callable[[], str]] = {
    "Program": _program,
    "Slides": _slides,
    "Computing": _computing,
    "Starter model": _starter,
    "Cache": _cache,
    "Viewer": _viewer,
    "QuPath script": _qupath_script,
}


def doctor() -> None:
    """Say what is installed, and what to fix."""
    faults = 0
    for name, check in _CHECKS.items():
        try:
            say(f"{name}: {check()}")
        except Exception as error:
            faults += 1
            fix = " Install napari-tira again." if isinstance(error, ImportError) else ""
            complain(f"{name}: {explain(error)}{fix}")
    raise typer.Exit(1 if faults else 0)

"""Running one side of a comparison in a process of its own, and in its own environment."""

import importlib
import json
import os
import subprocess
import sys
import time
import venv
from pathlib import Path

HERE = Path(__file__).parent
_PEERS = {
    "lazyslide": ["lazyslide==0.13.*", "timm", "openslide-python", "openslide-bin"],
    "napari-wsi": [
        "napari",
        "napari-wsi[openslide]",
        "openslide-bin",
        "PySide6-Essentials>=6.7,!=6.11.0,!=6.11.1",
    ],
}


def _python_of(peer: str) -> Path:
    python = HERE / f".peers-{peer}" / "bin" / "python"
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *_PEERS[peer]], check=True)
    return python


def apart(function, *arguments, peer: str = "", screen: bool = False) -> dict:
    """What the function returns, with the process's peak memory. Arguments go as JSON."""
    command = [_python_of(peer) if peer else sys.executable, __file__, function.__module__]
    command += [function.__name__, json.dumps(arguments, default=str)]
    if screen:
        command = ["xvfb-run", "-a", "-s", "-screen 0 1920x1080x24", *command]
    variables = os.environ | {"PYTHONPATH": str(HERE.parent / "src")}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


if __name__ == "__main__":
    module, name, arguments = sys.argv[1:]
    answer = getattr(importlib.import_module(module), name)(*json.loads(arguments))
    # getrusage would report the parent's peak, which a child inherits.
    status = Path("/proc/self/status").read_text().split()
    print(json.dumps(answer | {"peak_mb": int(status[status.index("VmHWM:") + 1]) // 1024}))

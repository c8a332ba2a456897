"""`tira predict` with the starter model, against the same command of version 0.3.0.

Each side starts cold, with an empty cache, on every slide of SLIDES and of its `benign` folder.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path

from harness import HERE, seconds

RELEASE = "69cea54"


def predict_s(source: Path, slides: Path, work: Path) -> float:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        variables = os.environ | {"PYTHONPATH": str(source), "TIRA_CACHE_DIR": f"{folder}/cache"}
        command = [sys.executable, "-c", "from napari_tira.cli import app; app()", "predict"]
        command += [*slides.glob("*.tiff"), *slides.glob("benign/*.tiff"), "--out", f"{folder}/out"]
        return seconds(lambda: subprocess.run(command, env=variables, check=True))


def main(slides: Path, work: Path) -> None:
    command = ["git", "-C", HERE.parent, "archive", RELEASE, "src"]
    archive = subprocess.run(command, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(work / RELEASE, filter="data")
    now_s, then_s = (
        predict_s(root / "src", slides, work) for root in (HERE.parent, work / RELEASE)
    )
    print(f"{now_s:.0f} s against {then_s:.0f} s: {then_s / now_s:.2f} times")

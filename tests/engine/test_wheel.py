"""What users install is the wheel, and not this folder."""

import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_file_that_the_program_needs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    source = (path for path in (ROOT / "src").rglob("*") if "__pycache__" not in path.parts)
    assert {path.relative_to(ROOT / "src").as_posix() for path in source if path.is_file()} <= names
    for shared in ("qupath/run_tira.groovy", "studies/paper.toml", "install-libraries.sh"):
        assert any(name.endswith(f"share/napari-tira/{shared}") for name in names)

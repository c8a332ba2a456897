"""Every benchmark, as ratios from one run.

    python benchmarks/run.py SLIDES WORK [NAME...]

SLIDES holds colon-adenocarcinoma.tiff and gastric-biopsy.tiff. WORK keeps the made-up inputs.
Peers are installed from PyPI, each in benchmarks/.peers-NAME. `gpu` runs only when it is named.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

NAMES = (
    *("features", "fidelity", "first_answer", "viewer", "stage2", "memory"),
    *("bootstrap", "descriptors", "wide", "window", "release"),
)


def main(slides: str, work: str, *names: str) -> None:
    Path(work).mkdir(parents=True, exist_ok=True)
    for name in names or NAMES:
        print(f"\n== {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=work) as private:
            for variable in ("TIRA_CACHE_DIR", "TIRA_DATA_DIR", "XDG_CONFIG_HOME"):
                os.environ[variable] = str(Path(private).resolve())
            importlib.import_module(name).main(Path(slides).resolve(), Path(work).resolve())


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])

"""Seconds to a first, a settled and a final score, against LazySlide finishing the same slide.

    python benchmarks/first_answer.py SLIDE WORK

SLIDE is repeated in mirror images until it is the size of a resection. Both programs start cold,
in a process of their own, and run the same network. LazySlide is installed in benchmarks/.peers.
"""

import json
import os
import subprocess
import sys
import time
import venv
from pathlib import Path

HERE = Path(__file__).parent
ACROSS, DOWN = 2, 1.65


def enlarge(source: Path, path: Path) -> None:
    import numpy as np

    from napari_tira.synthetic import write_slide
    from tira_engine.slides.opening import open_slide
    from tira_engine.slides.slide import Box

    with open_slide(source) as slide:
        width, height = slide.size.width_px, slide.size.height_px
        rgb, mpp = slide.read(0, Box(0, 0, width, height)), slide.recorded.mpp_x
    margins = [(0, round((DOWN - 1) * height)), (0, (ACROSS - 1) * width), (0, 0)]
    write_slide(np.pad(rgb, margins, "symmetric"), path, mpp)


def ours(slide: str, started: float) -> dict:
    from tira_engine import Watch, predict

    seen = []

    def note(result) -> None:
        if result.scores:
            seen.append(
                (time.time() - started, result.is_settled, result.scores["msi"].probability)
            )

    note(final := predict(slide, watch=Watch(on_provisional=note)))
    settled = next(step for step in seen if step[1])
    return {
        "tiles": final.tiling.count,
        "first_s": seen[0][0],
        "settled_s": settled[0],
        "final_s": seen[-1][0],
        "worst_error_once_settled": max(abs(s[2] - seen[-1][2]) for s in seen if s >= settled),
    }


def peer(slide: str, started: float) -> dict:
    import lazyslide as zs
    import numpy as np
    import torch

    from tira_engine.encoders.network import load_network
    from tira_engine.encoders.registry import DEFAULT_ENCODER, find_encoder
    from tira_engine.encoders.weights import locate_weights

    spec = find_encoder(DEFAULT_ENCODER)
    wsi = zs.open_wsi(slide)
    zs.pp.find_tissues(wsi)
    zs.pp.tile_tissues(wsi, 224, mpp=wsi.properties.mpp)
    network = load_network(spec, locate_weights(spec))
    zs.tl.feature_extraction(
        wsi, network, transform=lambda rgb: torch.tensor(np.asarray(rgb)), pbar=False
    )
    return {"tiles": len(wsi["tiles"]), "final_s": time.time() - started}


def run(python: Path | str, role: str, slide: Path, cache: Path) -> dict:
    variables = {"TIRA_CACHE_DIR": str(cache), "PYTHONPATH": str(HERE.parent / "src")}
    command = [python, __file__, role, slide, str(time.time())]
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main(source: Path, work: Path) -> None:
    work.mkdir(parents=True)
    enlarge(source, slide := work / "resection.tiff")
    if not (peers := HERE / ".peers").exists():
        venv.create(peers, with_pip=True)
        packages = ["lazyslide==0.13.*", "timm", "openslide-python", "openslide-bin"]
        subprocess.run([peers / "bin" / "pip", "install", "-q", *packages], check=True)
    print("napari-tira", tira := run(sys.executable, "ours", slide, work / "cache"), flush=True)
    print("LazySlide", lazy := run(peers / "bin" / "python", "peer", slide, work / "cache"))
    for moment in ("first_s", "settled_s", "final_s"):
        print(
            f"{moment}: {lazy['final_s'] / tira[moment]:.1f} times sooner than LazySlide finishes"
        )


if __name__ == "__main__":
    if role := {"ours": ours, "peer": peer}.get(sys.argv[1]):
        print(json.dumps(role(sys.argv[2], float(sys.argv[3]))))
    else:
        main(Path(sys.argv[1]), Path(sys.argv[2]))

"""Checks and times the CUDA path: fidelity, then speed on 20x and 40x slides, then stage 2."""

import sys
import threading
from pathlib import Path

import features
import fidelity
import numpy as np
import stage2
import torch
from samples import repeated

from tira_engine import EmbedOptions, embed

_PEER = {"fp16 and 8 workers": {"amp": "float16", "num_workers": 8, "batch_size": 64}}


def busy_share(slide: Path, folder: Path) -> float:
    """The GPU's own figure while tiles are embedded. torch reads it through nvidia-ml-py."""
    readings, stage, done = [], [""], threading.Event()

    def poll() -> None:
        while not done.wait(0.1):
            if stage[-1] == "Embedding tiles":
                readings.append(torch.cuda.utilization())

    threading.Thread(target=poll, daemon=True).start()
    options = EmbedOptions(use_cache=False, encoder_dir=folder)
    embed(slide, "uni2", options, lambda step: stage.append(step.stage))
    done.set()
    return float(np.mean(readings)) / 100


def main(slides: Path, work: Path) -> None:
    if not torch.cuda.is_available():
        sys.exit("torch sees no CUDA device.")
    print(torch.cuda.get_device_name())
    fidelity.main(slides, work)
    for zoom in (1, 2):
        slide = repeated(slides, work / f"{20 * zoom}x.svs", (26_000 * zoom,) * 2, zoom)
        features.compare(slide, "uni2", None, work, _PEER)
        print(f"  GPU busy: {busy_share(slide, features.weights_folder('uni2', work)):.0%}")
    stage2.main(slides, work)

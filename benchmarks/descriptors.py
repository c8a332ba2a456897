"""The descriptors and the interface on ever more tiles, half of them lymphocytes."""

import math
from pathlib import Path

import numpy as np
from harness import apart, seconds


def ours(count: int) -> dict:
    from tira_engine.topology.descriptors import describe

    rng = np.random.default_rng(0)
    classes = np.where(rng.random(count) < 0.5, 3, rng.choice([7, 8], count))
    probabilities = (0.01 + 0.91 * np.eye(9, dtype=np.float32))[classes]
    xy = 224 * np.stack(np.divmod(np.arange(count), math.isqrt(count)), axis=1)
    return {"s": round(seconds(lambda: describe(probabilities, xy)), 2)}


def main(slides: Path, work: Path) -> None:
    for count in (10_000, 100_000, 1_000_000):
        print(f"{count:,} tiles: {apart(ours, count)}", flush=True)

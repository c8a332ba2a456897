"""Seconds to a first, a settled and a final score on a resection, from a cold start.

That includes the imports and the tuning of the first use. Then the cached slide, and `--help`.
"""

import subprocess
import sys
import time
from pathlib import Path

from harness import apart, seconds
from samples import resection


def ours(slide: Path, started: float) -> dict:
    from tira_engine import Watch, predict

    seen = []

    def note(result) -> None:
        if result.scores:
            seen.append((time.time() - started, result.is_settled))

    note(final := predict(slide, watch=Watch(on_provisional=note)))
    return {
        "tiles": final.tiling.count,
        "first_s": round(seen[0][0], 1),
        "settled_s": round(next(at for at, is_settled in seen if is_settled), 1),
        "final_s": round(seen[-1][0], 1),
    }


def main(slides: Path, work: Path) -> None:
    slide, tira = resection(slides, work), Path(sys.executable).with_name("tira")
    print(apart(ours, slide, time.time()))
    out = work / f"out-{time.time_ns()}"
    calls = {"Cached, to every file": ["predict", slide, "--out", out], "--help": ["--help"]}
    for name, call in calls.items():
        spent_s = seconds(
            lambda c=call: subprocess.run([tira, *c], capture_output=True, check=True)
        )
        print(f"{name}: {spent_s:.2f} s")

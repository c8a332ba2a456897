"""Measure the starter model: the figures of docs/starter-model.md.

    python resources/starter/evaluate.py DATA WORK [PART...]

WORK is the folder that build.py wrote. The parts are `slides`, `fields`, `scores`, `laboratory`,
`steadiness` and `projector`. `slides` embeds every atlas slide whole, which takes an hour on two
cores with AVX2.
"""

import sys
from pathlib import Path

import measure_projector
import measure_scores
import measure_tissue

PARTS = {
    "slides": measure_tissue.slides,
    "fields": measure_tissue.fields,
    "scores": measure_scores.scores,
    "laboratory": measure_scores.other_laboratory,
    "steadiness": measure_scores.steadiness,
    "projector": measure_projector.projector,
}

if __name__ == "__main__":
    for name in sys.argv[3:] or PARTS:
        print(f"\n== {name}", flush=True)
        PARTS[name](Path(sys.argv[1]), Path(sys.argv[2]))

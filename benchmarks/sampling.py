"""How often the 95% sampling interval holds the final score, over repeated draws.

    python benchmarks/sampling.py INPUT...

Each INPUT is a slide or a feature file. A draw in which no tumor is found has no score to count.
"""

import sys
from pathlib import Path

import numpy as np

from tira_engine import EmbedOptions, embed, load_model, score_bag
from tira_engine.bags.subset import restrict

DRAWS = 100


def main(paths: list[Path]) -> None:
    model = load_model()
    for bag in map(embed, paths):
        final = score_bag(bag, model).scores
        print(f"{bag.name}: {bag.tiling.count} tiles, MSI {final['msi'].probability:.2f}")
        for tiles in (size for size in (128, 256, 512, 1024) if size < bag.tiling.count):
            samples = (restrict(bag, EmbedOptions(max_tiles=tiles, seed=s)) for s in range(DRAWS))
            results = [score_bag(sample, model) for sample in samples]
            if not any(result.scores for result in results):
                continue
            pairs = [(r, r.scores[t], final[t].probability) for r in results for t in r.scores]
            covered = [s.interval[0] <= whole <= s.interval[1] for _, s, whole in pairs]
            near = [abs(s.probability - whole) <= 0.05 for r, s, whole in pairs if r.is_settled]
            print(
                f"  {tiles:5} tiles: {len(pairs)} scores, {np.mean(covered):.1%} covered, "
                f"{len(near)} settled, {sum(near)} of those within 0.05"
            )


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:]])

"""10,000 resamples of 500 patients, against a loop over scikit-learn's AUROC."""

from pathlib import Path

import numpy as np
from harness import seconds
from sklearn.metrics import roc_auc_score

from tira_engine.evaluation.metrics import auroc_interval


def main(slides: Path, work: Path) -> None:
    rng = np.random.default_rng(0)
    truth = rng.random(500) < 0.15
    scores, draws = rng.normal(truth), rng.integers(0, 500, (10_000, 500))
    ours_s = seconds(lambda: auroc_interval(truth, scores))
    loop_s = seconds(lambda: [roc_auc_score(truth[rows], scores[rows]) for rows in draws])
    print(f"{loop_s / ours_s:.0f} times: {ours_s:.3f} s against {loop_s:.1f} s")

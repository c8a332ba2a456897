"""The default precision against `exact`, with the starter model on whole real slides."""

from pathlib import Path

from samples import COLON, GASTRIC
from scipy.stats import spearmanr

from tira_engine import EmbedOptions, predict


def main(slides: Path, work: Path) -> None:
    for name in (GASTRIC, COLON):
        fast, exact = (
            predict(slides / name, options=EmbedOptions(precision=precision), min_tumor_mm2=0)
            for precision in ("auto", "exact")
        )
        gap = max(abs(s.probability - exact.scores[t].probability) for t, s in fast.scores.items())
        same = fast.maps.probabilities.argmax(1) == exact.maps.probabilities.argmax(1)
        both = fast.maps.pooled & exact.maps.pooled
        pooled, everywhere = (
            spearmanr(fast.maps.attention[rows], exact.maps.attention[rows])[0]
            for rows in (both, slice(None))
        )
        print(
            f"{name}, {len(same)} tiles in {fast.precision}: scores within {gap:.4f}; "
            f"{same.mean():.1%} of classes unchanged; attention rank correlation {pooled:.4f} on "
            f"pooled tiles, {everywhere:.4f} on all",
            flush=True,
        )

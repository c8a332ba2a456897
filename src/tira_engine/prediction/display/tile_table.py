"""A result's tiles as a table, which is also what `tiles.csv` holds."""

import numpy as np
import pandas as pd

from tira_engine.prediction.result import Prediction


def tile_table(prediction: Prediction) -> pd.DataFrame:
    """One row a tile. docs/files.md lists the columns."""
    tiling, maps, codes = prediction.tiling, prediction.maps, prediction.tissues.codes
    frame = pd.DataFrame(index=range(tiling.count))
    # Positions are given in the file's own pixels. If those are not square, ours were resampled.
    stretch = np.array(tiling.slide.reading.stretch if tiling.slide else (1, 1))
    frame[["x", "y"]] = np.nan if tiling.xy_px is None else tiling.xy_px * stretch
    frame["size"] = tiling.tile_px * stretch[0] or np.nan
    known = maps.probabilities
    frame["tissue"] = "" if known is None else np.array(codes)[known.argmax(axis=1)]
    frame[[f"p_{code}" for code in codes]] = np.nan if known is None else known
    frame["attention"] = np.nan if maps.attention is None else maps.attention
    for name, flags in (("interface", maps.interface), ("pooled", maps.pooled)):
        frame[name] = np.nan if flags is None else flags.astype(int)
    for task in prediction.model.outputs:
        evidence = prediction.evidence(task)
        frame[f"{task}_evidence"] = np.nan if evidence is None else evidence
    frame["partial"] = int(prediction.is_partial)
    if maps.described is not None:
        frame["described"] = maps.described.astype(int)
    if stretch[0] != stretch[1]:
        frame["height"] = tiling.tile_px * stretch[1]
    if tiling.files:
        frame["file"] = tiling.files
    return frame

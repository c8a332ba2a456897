"""Turns the headers of older result files into today's. No other code knows their formats."""

import math
import re
from dataclasses import asdict
from typing import Any

from tira_engine.bags.bag import Tiling
from tira_engine.core.tasks import DEFAULT_TASKS
from tira_engine.core.tissue import DEFAULT_TISSUES
from tira_engine.prediction.calls import fold_notes
from tira_engine.prediction.display.maps import merged_tiles
from tira_engine.prediction.result import TileMaps
from tira_engine.prediction.score import Score
from tira_engine.slides.region import Region, stored_region

Header = dict[str, Any]
# The notes of earlier releases named command-line flags. These put today's words in their place.
_OLD_WORDS = {
    r" Name its slide with --slides\.": "",
    r"Give the right one with --mpp\.": "Correct the microns per pixel.",
    r" \((see )?--mpp\)| with --mpp|--encoder-dir or ": "",
    r" State it with --.* at 20x\)\.": "",
    r"with --encoder (\S+) --tile-um ([\d.]*\d)": r"with the encoder \1 and \2 um tiles",
    r"so --mpp (\S+)": r"so \1 um/px",
    r"with --precision exact": "in exact precision",
    r", which --pooling can state": "",
}


def upgraded(header: Header, tiling: Tiling, maps: TileMaps) -> Header:
    """The header of a result of any format, as today's format would have it."""
    if header["format_version"] < 2:
        header = _from_format_1(header)
    if header["format_version"] < 3:
        header = _from_format_2(header, tiling, maps)
    return header


def without_old_flags(text: str) -> str:
    """A note that an earlier release stored, without the command-line flags that it named."""
    for old, new in _OLD_WORDS.items():
        text = re.sub(old, new, text)
    return text


def _from_format_1(header: Header) -> Header:
    """Format 1 knew no tumor area, outline or organ, and kept no codes with its notes.

    The notes on folds get their codes back, because naming an organ replaces them by code.
    """
    on_folds = fold_notes(Score(**score) for score in header["scores"])
    kinds = {str(note): (note.code, note.values) for note in on_folds}
    return header | {
        "note_kinds": [kinds.get(text, ("unrecorded", {})) for text in header["notes"]],
        "tumor_mm2": math.nan,
        "is_outlined": False,
        "organ": "",
        "organ_assumed": False,
    }


def _from_format_2(header: Header, tiling: Tiling, maps: TileMaps) -> Header:
    """Up to format 2, every model had outputs for MSI and TMB, and the default tissue classes.

    Results of 0.4.0 have no pieces, and kept the tiles inside a person's outline but not its
    shapes. Unless they are a sample, those tiles stand in for the outline.
    """
    tasks = [score["task"] for score in header["scores"]] or DEFAULT_TASKS
    model = {"tasks": tasks, "outputs": DEFAULT_TASKS, "tissues": asdict(DEFAULT_TISSUES)}
    outline = header.get("outline")
    is_outline_lost = header["is_outlined"] and outline is None and not tiling.is_partial
    if is_outline_lost and tiling.xy_px is not None and maps.tumor is not None and maps.tumor.any():
        outline = stored_region(Region((merged_tiles(tiling.xy_px[maps.tumor], tiling.tile_px),)))
    return header | {
        "model": model | header["model"],
        "notes": [without_old_flags(text) for text in header["notes"]],
        "outline": outline,
        "pieces": header.get("pieces", ()),
    }

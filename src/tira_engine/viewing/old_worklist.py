"""What versions up to 0.4.0 stored in a worklist, turned into today's forms as it is read."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from tira_engine.prediction.old_results import without_old_flags
from tira_engine.viewing.slide_changes import slide_fingerprint

# The model key of the withdrawn starter, whose results stay apart from the current starter's.
OLD_STARTER_KEY = "a78c6c7c7fda4e3f3adc"


def todays_fingerprint(path: Path, stored: str | None) -> str | None:
    """A stored fingerprint of a slide, in today's form if it still holds.

    The old form lists the size and date of the path, and then those of the DICOM or MRXS files in
    its folder. Version 0.2.0 listed the path alone.
    """
    if stored is None or not all(part.lstrip("-").isdigit() for part in stored.split()):
        return stored
    folder = path.with_suffix("") if path.suffix.lower() == ".mrxs" else path
    with suppress(OSError):
        inner = (file for file in folder.glob("[!.]*") if file.suffix.lower() in (".dcm", ".dat"))
        stats = (file.stat() for file in (path, *sorted(inner)))
        if "".join(f"{s.st_size} {s.st_mtime_ns} " for s in stats).startswith(f"{stored} "):
            return slide_fingerprint(path)
    return stored


def todays_row(row: dict[str, Any]) -> dict[str, Any]:
    """A stored row of scores, with a `reason` and without the flags that old notes named."""
    return {"reason": ""} | row | {"notes": without_old_flags(row["notes"])}

"""A long day at one window: memory over 50 slides, and a worklist of 1,000."""

import os
import tempfile
from pathlib import Path

from harness import apart
from samples import repeated
from viewer import timed


def day(slide: str, folder: str) -> dict:
    import psutil

    from napari_tira.launch import open_window
    from tira_engine.frontend import Entry
    from tira_engine.viewing.slide_changes import slide_fingerprint

    _, panel = open_window()
    session, memory_mb = panel.session, []
    paths = [Path(folder, f"{number:04}.svs") for number in range(1000)]
    for path in paths:
        os.link(slide, path)
    for path in paths[:50]:
        timed(lambda p=path: session.open(p, then_predict=True), panel.is_at_rest)
        memory_mb.append(psutil.Process().memory_info().rss >> 20)
    session.worklist.add(paths)
    for path in paths[50:950]:
        session.worklist.record(
            Entry(path, path.stem), session.card, session.result, slide_fingerprint(path)
        )
    found = {
        "MB after 10, 30 and 50 slides": memory_mb[9::20],
        "Show 1,000 (seconds, pause)": timed(panel.worklist.refresh, panel.is_at_rest),
        "Score the last 50, cached": timed(panel.worklist.run, panel.is_at_rest),
    }
    panel.shut_down()
    return found


def main(slides: Path, work: Path) -> None:
    slide = repeated(slides, work / "biopsy.svs", (4096, 4096))
    with tempfile.TemporaryDirectory(dir=work) as folder:
        print(apart(day, slide, folder, screen=True))

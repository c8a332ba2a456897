"""How long the viewer takes to answer, and the longest that its window stands still meanwhile.

    xvfb-run -a -s '-screen 0 1920x1080x24' python benchmarks/viewer.py SLIDE

Run `tira predict` on the slide first, so that its embeddings are cached.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from qtpy.QtCore import QEventLoop, QTimer

from napari_tira.launch import open_window


def timed(name: str, action, is_done) -> None:
    loop, timer, ticks = QEventLoop(), QTimer(), [time.perf_counter()]

    def tick() -> None:
        ticks.append(time.perf_counter())
        if is_done():
            loop.quit()

    timer.timeout.connect(tick)
    timer.start(5)
    action()
    loop.exec()
    timer.stop()
    print(f"{name}: {ticks[-1] - ticks[0]:.2f} s; longest pause {np.diff(ticks).max():.2f} s")


def main(slide: Path) -> None:
    viewer, panel = open_window()
    session = panel.session

    def is_idle() -> bool:
        return not any(job.is_busy for job in panel.jobs())

    def draw() -> None:
        size = session.opened.slide.size
        corners = np.array([[0, 0], [size.height_px / 3, size.width_px / 2]])
        viewer.layers["Include region"].add_rectangles(corners)

    timed("Load the model", lambda: None, is_idle)
    timed("Open the slide", lambda: session.open(slide), is_idle)
    timed("Predict from the cache", session.predict, lambda: session.result)
    timed("Take the drawing tool", lambda: session.regions.draw("Include", session.mpp), is_idle)
    timed("Score a region", draw, lambda: session.result and session.result.tiling.is_region)
    opened = session.opened
    timed(
        "Reopen with its result", lambda: session.open(slide), lambda: session.opened is not opened
    )
    panel.shut_down()
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = os.environ["TIRA_DATA_DIR"] = folder
        main(Path(sys.argv[1]))

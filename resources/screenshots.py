"""Make the pictures in docs/images from a real window, at the size of a small laptop's screen.

    xvfb-run -a -s '-screen 0 1920x1080x24' python resources/screenshots.py SLIDES OUT

SLIDES holds colon-adenocarcinoma.tiff, gastric-biopsy.tiff, and the folders benign and formats.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from qtpy.QtCore import QEventLoop, QTimer

from napari_tira.launch import open_window


def pause(milliseconds: int) -> None:
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()


def main(slides: Path, out: Path) -> None:
    viewer, panel = open_window()
    viewer.window.resize(1366, 728)
    session = panel.session

    def wait(until=panel.is_at_rest) -> None:
        pause(300)
        while not until():
            pause(50)

    def shoot(name: str) -> None:
        pause(1200)
        picture = Image.fromarray(viewer.window.screenshot(flash=False))
        picture.convert("RGB").save(out / f"{name}.jpg", quality=85)

    session.open(slides / "colon-adenocarcinoma.tiff", then_predict=True)
    wait(lambda: session.result and session.result.tiling.count > 500)
    panel.maps.buttons["tissue"].click()
    shoot("provisional")
    wait()
    shoot("tissue")
    panel.maps.buttons["attention"].click()
    shoot("attention")

    panel.maps.buttons["msi"].click()
    panel.sections["tiles"].heading.click()
    wait()
    panel.gallery.tiles[1][0].click()
    viewer.cursor.position = viewer.scene.camera.center[1:]
    shoot("evidence")
    panel.sections["tiles"].heading.click()

    viewer.theme = "light"
    session.open(slides / "gastric-biopsy.tiff", then_predict=True)
    wait()
    panel.maps.buttons["tissue"].click()
    session.set_organ("gastric")
    panel.sections["region"].heading.click()
    session.regions.draw("Include", session.mpp)
    outline = [[3300, 2000], [4300, 7000], [8000, 6400], [8000, 2000], [5000, 300]]
    viewer.layers["Include region"].add_polygons(np.array(outline), edge_width=30)
    wait()
    shoot("region")

    viewer.theme = "dark"
    panel.sections["region"].heading.click()
    session.open(slides / "benign" / "erosive-gastritis.tiff", then_predict=True)
    wait()
    shoot("no-tumor")

    panel.tabs.setCurrentIndex(1)
    panel.worklist.add_folder(slides / "formats")
    wait()
    shoot("worklist")
    panel.shut_down()
    viewer.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for variable in ("XDG_CONFIG_HOME", "TIRA_DATA_DIR", "TIRA_CACHE_DIR"):
            os.environ[variable] = folder
        main(Path(sys.argv[1]), Path(sys.argv[2]))

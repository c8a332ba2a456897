"""The viewer on a 100,000 x 80,000 slide against napari-wsi, and the window's pauses in use.

A zoom step lasts until the sharp picture has been drawn. A pause is the longest time for which the
window handles no event.
"""

import time
from pathlib import Path

import numpy as np
from harness import apart
from samples import COLON, huge

_SLIDE_PX_A_SCREEN_PX = (60, 30, 15, 7.5, 3.8, 1.9, 1)


def timed(action, is_done) -> tuple[float, float]:
    """Seconds until it is done and drawn, and the longest pause meanwhile."""
    from qtpy.QtCore import QEventLoop, QTimer

    loop, timer, ticks, calm = QEventLoop(), QTimer(), [time.perf_counter()], []

    def tick() -> None:
        ticks.append(time.perf_counter())
        is_calm = ticks[-1] - ticks[-2] < 0.02 and is_done()
        calm[:] = [*calm, ticks[-1]] if is_calm else []
        if len(calm) == 10:
            loop.quit()

    timer.timeout.connect(tick)
    timer.start(5)
    action()
    loop.exec()
    timer.stop()
    return round(calm[0] - ticks[0], 2), round(float(np.diff(ticks).max()), 2)


def zoom_steps(viewer, slide: int = 0) -> dict:
    layer, camera = viewer.layers[slide], viewer.scene.camera

    def zoom(step: float) -> None:
        camera.center = layer.scale * (40_000 + 300 * step, 30_000)
        camera.zoom = 1 / step / layer.scale[0]

    steps = [timed(lambda s=s: zoom(s), lambda: layer.loaded) for s in _SLIDE_PX_A_SCREEN_PX]
    return {"worst_zoom_s": max(s for s, _ in steps), "worst_pause_s": max(p for _, p in steps)}


def sized(viewer) -> list[int]:
    """Give both programs a canvas of one size, whatever is docked beside it."""
    viewer.window.resize(1900, 1050)
    viewer.window._qt_viewer.canvas.native.setFixedSize(1100, 950)
    timed(lambda: None, lambda: True)
    return list(viewer.canvas.size)


def with_panel(slide: str) -> dict:
    from napari_tira.launch import open_window

    viewer, panel = open_window()
    timed(lambda: None, lambda: not panel.session.loading.is_busy)
    sized(viewer)
    opening = timed(lambda: panel.session.open(Path(slide)), lambda: panel.session.opened)
    return {"open_s": opening[0], **zoom_steps(viewer)}


def reader_alone(slide: str) -> dict:
    """As the peer runs: in a plain napari, without the panel, the model or torch."""
    import napari

    viewer = napari.Viewer()
    sized(viewer)
    opening = timed(lambda: viewer.open(slide, plugin="napari-tira"), lambda: True)
    return {"open_s": opening[0], **zoom_steps(viewer)}


def peer(slide: str) -> dict:
    import napari
    from napari_wsi.backends.openslide import OpenSlideStore

    viewer = napari.Viewer()
    sized(viewer)
    opening = timed(lambda: OpenSlideStore(slide).to_viewer(viewer), lambda: True)
    return {"open_s": opening[0], **zoom_steps(viewer)}


def in_use(slide: str) -> dict:
    from napari_tira.launch import open_window

    viewer, panel = open_window()
    session = panel.session

    is_idle = panel.is_at_rest

    def draw() -> None:
        size = session.opened.slide.size
        corners = np.array([[0, 0], [size.height_px / 3, size.width_px / 2]])
        viewer.layers["Include region"].add_rectangles(corners)

    steps = {
        "Start": (lambda: None, is_idle),
        "Open the slide": (lambda: session.open(Path(slide)), is_idle),
        "Predict": (session.predict, is_idle),
        "Clear the overlays": (lambda: session.set_mpp(session.mpp), is_idle),
        "Predict from the cache": (session.predict, is_idle),
        "Take the drawing tool": (lambda: session.regions.draw("Include", session.mpp), is_idle),
        "Score a region": (draw, lambda: session.result and session.result.tiling.is_region),
        "Reopen with its result": (lambda: session.open(Path(slide)), is_idle),
    }
    found = {name: timed(*step) for name, step in steps.items()}
    panel.shut_down()
    return found


def main(slides: Path, work: Path) -> None:
    slide = huge(slides, work)
    print("napari-wsi", wsi := apart(peer, slide, peer="napari-wsi", screen=True), flush=True)
    for side in (reader_alone, with_panel):
        tira = apart(side, slide, screen=True)
        print(
            f"{side.__name__} {tira}: worst zoom {wsi['worst_zoom_s'] / tira['worst_zoom_s']:.1f} "
            f"times faster, in {tira['peak_mb'] / wsi['peak_mb']:.2f} of the memory",
            flush=True,
        )
    for name, figures in apart(in_use, slides / COLON, screen=True).items():
        print(f"{name} (seconds, longest pause): {figures}")

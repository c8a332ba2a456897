"""The tiles with the most attention and the strongest evidence. A click goes to the tile."""

from qtpy.QtCore import QSize
from qtpy.QtGui import QIcon, QPixmap
from qtpy.QtWidgets import QPushButton, QWidget

from napari_tira.widgets.parts import SMALL_STYLE, button, label, row, stack
from napari_tira.work.jobs import Job
from napari_tira.work.session import Session
from tira_engine.frontend import Link, top_tiles

_ROWS, _TILES, _SIDE_PX = 3, 5, 56
_TILES_IN_VIEW = 4
# For each caption, the corner and the picture (as PNG) of each tile.
Pictures = dict[str, list[tuple[list[int], bytes]]]


class Gallery(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._corners: dict[QPushButton, list[int]] = {}
        self._shown: tuple[object, str | None] = (None, None)
        self.job = Job(self)
        self.job.succeeded.connect(self._fill)
        self.job.failed.connect(session.report)
        self.captions = [label(style=SMALL_STYLE) for _ in range(_ROWS)]
        self.tiles = [[self._tile() for _ in range(_TILES)] for _ in range(_ROWS)]
        lines: list[QWidget] = []
        for caption, tiles in zip(self.captions, self.tiles, strict=True):
            lines += [caption, row(*tiles, QWidget(), stretch=_TILES)]
        stack(self, *lines)
        session.maps_changed.connect(self._refresh)

    def _tile(self) -> QPushButton:
        made: QPushButton = button("", lambda: self._fly_to(self._corners[made]))
        made.setIconSize(QSize(_SIDE_PX, _SIDE_PX))
        made.setFixedSize(_SIDE_PX + 2, _SIDE_PX + 2)
        made.setStyleSheet("padding: 0;")
        return made

    def _refresh(self) -> None:
        result, opened = self._session.result, self._session.opened
        # The tiles are those of the task whose evidence is on show, or else of the main task.
        shown = self._session.overlays.visible_map()
        task = shown if result and shown in result.scores else None
        if (result, task) == self._shown:
            return
        self._shown = (result, task)
        if result is None or opened is None or result.tiling.xy_px is None:
            self.job.abandon()
            self._fill({})
            return
        xy_px, tile_px = result.tiling.xy_px, result.tiling.tile_px

        def read(_: Link) -> Pictures:
            pictures: Pictures = {}
            for caption, rows in top_tiles(result, _TILES, task).items():
                for corner in xy_px[rows]:
                    png = opened.tile_png(corner, tile_px, 2 * _SIDE_PX)
                    pictures.setdefault(caption, []).append((corner.tolist(), png))
            return pictures

        self.job.start(read)

    def _fill(self, pictures: Pictures) -> None:
        groups = [*pictures.items(), *[("", [])] * _ROWS]
        for caption, tiles, (text, found) in zip(self.captions, self.tiles, groups, strict=False):
            caption.setText(text)
            for index, tile in enumerate(tiles):
                tile.setVisible(index < len(found))
            for tile, (corner, png) in zip(tiles, found, strict=False):
                pixmap = QPixmap()
                pixmap.loadFromData(png)
                tile.setIcon(QIcon(pixmap))
                self._corners[tile] = corner

    def _fly_to(self, corner_px: list[int]) -> None:
        session = self._session
        if session.result is not None:
            tile_px, unit = session.result.tiling.tile_px, session.mpp or 1
            x, y = ((value + (tile_px - 1) / 2) * unit for value in corner_px)
            camera = session.viewer.scene.camera
            camera.center = (y, x)
            camera.zoom = min(session.viewer.canvas.size) / (_TILES_IN_VIEW * tile_px * unit)

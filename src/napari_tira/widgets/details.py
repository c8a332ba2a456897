"""The folded sections under the scores: the region tools and the descriptors."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QGridLayout, QWidget

from napari_tira.session import Session
from napari_tira.widgets.parts import SMALL_STYLE, button, label, row, stack
from tira_engine.export.report import readable_descriptors
from tira_engine.topology.names import MEASURES


class RegionTools(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        buttons = row(
            button("Include", lambda: session.regions.draw("Include", session.mpp)),
            button("Exclude", lambda: session.regions.draw("Exclude", session.mpp)),
            button("Import…", self._import, "Annotations exported from QuPath as GeoJSON."),
            button("Clear", session.clear_region),
        )
        hint = label("Choose Include or Exclude, then drag around the tissue.", SMALL_STYLE)
        stack(self, buttons, hint)

    def _import(self) -> None:
        kinds = "GeoJSON (*.geojson *.json *.gz *.zip)"
        path, _ = QFileDialog.getOpenFileName(self, "Import QuPath annotations", "", kinds)
        if path:
            self._session.attempt(lambda: self._session.import_region(Path(path)))


class DescriptorTable(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.values = {name: label(style=SMALL_STYLE, wrap=False) for name in MEASURES.values()}
        grid = QGridLayout(self)
        grid.setContentsMargins(4, 0, 4, 0)
        grid.setVerticalSpacing(1)
        grid.setColumnStretch(0, 1)
        for line, (name, value) in enumerate(self.values.items()):
            grid.addWidget(label(name, SMALL_STYLE, wrap=False), line, 0)
            grid.addWidget(value, line, 1)
        session.result_changed.connect(self._refresh)

    def _refresh(self) -> None:
        result = self._session.result
        texts = readable_descriptors(result) if result else {}
        for name, value in self.values.items():
            value.setText(texts.get(name) or "\N{EN DASH}")

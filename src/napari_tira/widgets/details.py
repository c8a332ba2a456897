"""The folded sections under the scores: the region tools and the descriptors."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QLabel, QWidget

from napari_tira.widgets.parts import SMALL_STYLE, Swappable, button, column, label, row, stack
from napari_tira.work.session import Session
from tira_engine.frontend import readable_descriptors

_OUTLINE_TIP = "What you outline is taken as the tumor, and nothing else is pooled."
_IMPORT_TIP = "QuPath annotations of class Tumor, or of no class, as GeoJSON."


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
        self.outline_button = button(
            "Outline tumor", lambda: session.regions.draw("Tumor", session.mpp), _OUTLINE_TIP
        )
        self.import_outline_button = button(
            "Import outline…", lambda: self._import(is_tumor=True), _IMPORT_TIP
        )
        hint = label("Choose Include, Exclude or Outline tumor, then drag around it.", SMALL_STYLE)
        stack(self, buttons, row(self.outline_button, self.import_outline_button), hint)

    def _import(self, *, is_tumor: bool = False) -> None:
        kinds = "GeoJSON (*.geojson *.json *.gz *.zip)"
        path, _ = QFileDialog.getOpenFileName(self, "Import QuPath annotations", "", kinds)
        if path:
            self._session.attempt(
                lambda: self._session.import_region(Path(path), is_tumor=is_tumor)
            )


class DescriptorTable(Swappable):
    """The result's spatial descriptors, one on each line."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.values: dict[str, QLabel] = {}
        session.result_changed.connect(self._refresh)

    def _refresh(self) -> None:
        result = self._session.result
        texts = readable_descriptors(result) if result else {}
        if list(texts) != list(self.values):
            self.values = {name: label(style=SMALL_STYLE, wrap=False) for name in texts}
            lines = (row(label(n, SMALL_STYLE), v, stretch=0) for n, v in self.values.items())
            self.set_content(column(*lines))
        for name, text in texts.items():
            self.values[name].setText(text or "\N{EN DASH}")

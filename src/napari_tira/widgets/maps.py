"""Choosing a map, with its color bar or legend, and the read-out of the tile under the pointer."""

from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QLabel, QSlider, QWidget

from napari_tira.layers.overlays import DEFAULT_OPACITY
from napari_tira.widgets.parts import SMALL_STYLE, button, column, label, row, stack
from napari_tira.work.session import Session
from tira_engine.frontend import Heatmap, heatmaps, legend

_BUTTONS = {
    "attention": ("Attention", "Where the model looked."),
    "tissue": ("Tissue", "The class of each tile."),
    "msi": ("MSI ±", "Each tile's evidence for and against MSI-H."),
    "tmb": ("TMB ±", "Each tile's evidence for and against TMB-H."),
}
_HINT = "Point at a tile to read it."


class ColorBar(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.strip = QLabel()
        self.strip.setFixedHeight(10)
        self.ticks = [label(style=SMALL_STYLE, wrap=False) for _ in range(3)]
        self.ticks[1].setAlignment(Qt.AlignmentFlag.AlignCenter)
        stack(self, self.strip, row(*self.ticks, stretch=1))

    def show_heatmap(self, heatmap: Heatmap, limits: tuple[float, float]) -> None:
        colors = heatmap.colors()
        stops = ", ".join(f"stop:{i / (len(colors) - 1)} {c}" for i, c in enumerate(colors))
        self.strip.setStyleSheet(f"background: qlineargradient(x1:0, y1:0, x2:1, y2:0, {stops});")
        low, high = heatmap.end_labels(limits)
        for tick, text in zip(self.ticks, (low, heatmap.title, high), strict=True):
            tick.setText(text)


class MapsView(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.buttons = {
            key: button(text, partial(self._toggle, key), tip)
            for key, (text, tip) in _BUTTONS.items()
        }
        for made in self.buttons.values():
            made.setCheckable(True)
        self.color_bar, self.legend = ColorBar(), label(style=SMALL_STYLE)
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self.interface = QCheckBox("Interface")
        self.interface.setToolTip("Cyan outlines: tumor tiles with lymphocytes nearby.")
        self.interface.clicked.connect(self._show_interface)
        opacity = QSlider(Qt.Orientation.Horizontal)
        opacity.setValue(round(100 * DEFAULT_OPACITY))
        opacity.valueChanged.connect(lambda percent: session.overlays.set_opacity(percent / 100))
        self.readout = label(_HINT, SMALL_STYLE)
        controls = row(self.interface, label("  Opacity", wrap=False), opacity, stretch=2)
        key = column(self.color_bar, self.legend)
        stack(self, row(*self.buttons.values()), key, controls, self.readout)
        session.maps_changed.connect(self._refresh)
        session.pointed_at.connect(self._read_out)
        session.result_changed.connect(self._read_out)
        self.hide()

    def _toggle(self, key: str) -> None:
        overlays = self._session.overlays
        overlays.choose(None if overlays.visible_map() == key else key)
        self._refresh()

    def _show_interface(self, is_shown: bool) -> None:
        self._session.overlays.layers["interface"].visible = is_shown

    def _refresh(self, _: object = None) -> None:
        result, overlays = self._session.result, self._session.overlays
        shown = overlays.visible_map()
        self.setVisible(bool(overlays.layers))
        for key, made in self.buttons.items():
            made.setEnabled(key in overlays.layers)
            made.setChecked(key == shown)
        outlines = overlays.layers.get("interface")
        self.interface.setEnabled(outlines is not None)
        self.interface.setChecked(outlines is not None and outlines.visible)
        self.legend.setVisible(shown == "tissue")
        self.color_bar.setVisible(shown not in ("tissue", None))
        if result is not None and shown == "tissue":
            self.legend.setText(" ".join(_swatch(*entry) for entry in legend(result).items()))
        elif result is not None and shown in (found := heatmaps(result)):
            self.color_bar.show_heatmap(found[shown], overlays.layers[shown].contrast_limits)

    def _read_out(self, text: str = "") -> None:
        self.readout.setText(text or _HINT)


def _swatch(name: str, color: str) -> str:
    return f'<span style="color: {color}">■</span>&nbsp;{name.replace(" ", "&nbsp;")}&nbsp;'

"""A result as layers over its slide. Needs no window, only a viewer model."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from napari.utils import Colormap, DirectLabelColormap

from napari_tira.layers.owned import OWNED_KEY, placement, remove_layers
from tira_engine import Prediction, task_named
from tira_engine.frontend import (
    INTERFACE_COLOR,
    ClassMap,
    Heatmap,
    Ints,
    Raster,
    class_maps,
    heatmaps,
    outline_px,
)

# By key. The other layers are those of evidence, whose keys are the names of their tasks.
_NAMES = {
    "tissue": "Tissue classes",
    "attention": "log10 attention",
    "flawed": "Left out",
    "interface": "Tumor-lymphocyte interface",
}
# These lie over whichever map is shown. The maps would hide one another, so they take turns.
_ALWAYS_SHOWN = ("flawed", "interface")
DEFAULT_OPACITY = 0.65
_OUTLINE_SCREEN_PX = 1.6
_CLOSE_TILE_SCREEN_PX = 80


class Overlays:
    """The layers of the result on show. They are updated in place while a run fills them in."""

    def __init__(self, viewer: Any, on_look: Callable[[], None] = lambda: None) -> None:
        self._viewer, self._on_look = viewer, on_look
        self.layers: dict[str, Any] = {}
        self._chosen: str | None = "attention"
        self._wanted: set[str] = set()
        self._model: object = None
        self._opacity = DEFAULT_OPACITY
        self._tile_world, self._is_close = 0.0, False
        viewer.scene.camera.events.zoom.connect(self._follow_zoom)

    def showing(self, prediction: Prediction | None, mpp: float | None) -> Iterator[bool]:
        """Bring the layers that exist up to date, and then add the others, one at each step.

        Adding them all at once would hold the window up for a third of a second.
        """
        wanted = _layer_contents(prediction, mpp) if prediction else {}
        # Another model may have other tissue classes, so its layers are all made anew.
        model = prediction.model if prediction else None
        kept = wanted if model == self._model else {}
        self._model = model
        stale = [
            key
            for key, layer in self.layers.items()
            if key not in kept or layer not in self._viewer.layers
        ]
        remove_layers(self._viewer, [self.layers.pop(key) for key in stale])
        for key, layer in self.layers.items():
            _update(layer, wanted[key])
        self._tile_world = prediction.tiling.tile_px * (mpp or 1) if prediction else 0.0
        self._wanted = set(wanted)
        if stale:
            self.choose(self._chosen)
        self._follow_zoom()
        for key in [key for key in wanted if key not in self.layers]:
            yield True
            selected = list(self._viewer.layers.selection)
            self._add(key, wanted[key])
            # Adding a layer selects it, which would take the drawing tool out of the user's hand.
            self._viewer.layers.selection = selected
            self.choose(self._chosen)
            self._fade_maps()
            self._keep_outlines_crisp()

    def _add(self, key: str, content: dict[str, Any]) -> None:
        kind = {"tissue": "labels", "flawed": "labels", "interface": "vectors"}.get(key, "image")
        layer = getattr(self._viewer, f"add_{kind}")(
            name=_NAMES.get(key) or f"Evidence, {task_named(key).label}",
            opacity=0.6 if key == "flawed" else 1.0,
            visible=key in _ALWAYS_SHOWN,
            metadata={OWNED_KEY: True},
            **content,
        )
        layer.editable = False
        layer.events.visible.connect(self._look_changed)
        if kind == "image":
            layer.events.contrast_limits.connect(self._look_changed)
        self.layers[key] = layer

    def _look_changed(self, _: object) -> None:
        self._on_look()

    def _maps(self) -> dict[str, Any]:
        return {key: layer for key, layer in self.layers.items() if key not in _ALWAYS_SHOWN}

    def choose(self, key: str | None) -> None:
        """Show one map, or none. If the result lacks it, show attention, or else the tissue."""
        self._chosen = key
        shown = key and next((one for one in (key, "attention") if one in self._wanted), "tissue")
        for other, layer in self._maps().items():
            if layer.visible != (other == shown):
                layer.visible = other == shown

    def visible_map(self) -> str | None:
        """The key of the map on top, whether the panel or napari's layer list made it visible."""
        maps = {layer: key for key, layer in self._maps().items()}
        shown = [maps[layer] for layer in self._viewer.layers if layer in maps and layer.visible]
        return shown[-1] if shown else None

    def set_opacity(self, opacity: float) -> None:
        self._opacity = opacity
        self._fade_maps()

    def _follow_zoom(self, _: object = None) -> None:
        self._keep_outlines_crisp()
        is_close = self._tile_world * self._viewer.scene.camera.zoom > _CLOSE_TILE_SCREEN_PX
        if is_close != self._is_close:
            self._is_close = is_close
            self._fade_maps()

    def _fade_maps(self) -> None:
        """Make the maps fainter when zoomed in, where the user wants to see the cells."""
        for layer in self._maps().values():
            layer.opacity = self._opacity ** (3.5 if self._is_close else 1)

    def _keep_outlines_crisp(self) -> None:
        """Keep the outlines equally wide on screen. napari measures widths in slide pixels."""
        if layer := self.layers.get("interface"):
            width = _OUTLINE_SCREEN_PX / (self._viewer.scene.camera.zoom * layer.scale[0])
            if not 0.8 < width / layer.edge_width < 1.25:
                layer.edge_width = width


def _update(layer: Any, content: dict[str, Any]) -> None:
    for attribute in ("data", "scale", "translate"):
        setattr(layer, attribute, content[attribute])
    if limits := content.get("contrast_limits"):
        layer.contrast_limits_range = layer.contrast_limits = limits
    layer.editable = False


def _layer_contents(prediction: Prediction, mpp: float | None) -> dict[str, dict[str, Any]]:
    """The arguments that make each layer, by its key, from the bottom layer to the top."""
    tiling, maps = prediction.tiling, prediction.maps
    if tiling.xy_px is None or not tiling.count:
        return {}
    raster = Raster.of(tiling.xy_px, tiling.tile_px)
    contents = {key: _labels(one, mpp) for key, one in class_maps(prediction).items()}
    contents |= {key: _heatmap(one, raster, mpp) for key, one in heatmaps(prediction).items()}
    if maps.interface is not None:
        contents["interface"] = _outlines(tiling.xy_px[maps.interface], tiling.tile_px, mpp)
    return dict(sorted(contents.items(), key=lambda item: item[0] in _ALWAYS_SHOWN))


def _heatmap(heatmap: Heatmap, raster: Raster, mpp: float | None) -> dict[str, Any]:
    return {
        "data": raster.paint(heatmap.values.astype(np.float32), np.nan),
        "contrast_limits": heatmap.limits,
        "colormap": Colormap(heatmap.rgba(np.linspace(0, 1, 65)), name=f"TIRA {heatmap.colormap}"),
        **_placement_of(raster, mpp),
    }


def _labels(class_map: ClassMap, mpp: float | None) -> dict[str, Any]:
    labels = class_map.labels
    colors = dict([(None, "transparent"), *class_map.colors.items()])
    return {
        "data": class_map.raster.paint(class_map.numbers.astype(np.uint8), 0),
        "colormap": DirectLabelColormap(color_dict=colors),
        "features": {"index": list(labels), "class": list(labels.values())},
        **_placement_of(class_map.raster, mpp),
    }


def _outlines(xy_px: Ints, tile_px: int, mpp: float | None) -> dict[str, Any]:
    # A pixel's corner lies half a pixel before its coordinate.
    ends = outline_px(xy_px, tile_px)[..., ::-1] - 0.5
    return {
        "data": np.stack([ends[:, 0], ends[:, 1] - ends[:, 0]], axis=1),
        "edge_color": INTERFACE_COLOR,
        "vector_style": "line",
        "translate": (0.0, 0.0),
        **placement(mpp),
    }


def _placement_of(raster: Raster, mpp: float | None) -> dict[str, Any]:
    """Scale and shift a raster onto its tiles. napari puts whole coordinates at pixels' centers."""
    unit = mpp or 1.0
    center_px = np.array(raster.origin_px[::-1]) + (raster.step_px - 1) / 2
    return placement(mpp) | {"scale": (raster.step_px * unit,) * 2, "translate": center_px * unit}

"""Regions to include or exclude, and outlines of the tumor, as napari shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import shapely

from napari_tira.layers.owned import OWNED_KEY, placement, remove_layers
from tira_engine import Region
from tira_engine.frontend import Floats, edges_of, valid_areas

_COLORS = {"Include": "#00d46a", "Exclude": "#ff7a00", "Tumor": "#ffe600"}
_WIDTH_SCREEN_PX = 2.5


class RegionLayers:
    """The layers of regions and outlines. `on_change` is called after each edit.

    Drawn shapes stay editable. Imported ones may have holes, which napari's shapes cannot, so they
    are shown as plain lines.
    """

    def __init__(self, viewer: Any, on_change: Callable[[], None]) -> None:
        self._viewer, self._on_change = viewer, on_change
        self._drawn: dict[str, Any] = {}
        self._imported: list[tuple[Any, Region, bool]] = []
        viewer.layers.events.removed.connect(self._forget)
        viewer.scene.camera.events.zoom.connect(self._keep_widths)

    def draw(self, role: str, mpp: float | None) -> None:
        """Hand the user a tool for drawing shapes to 'Include', to 'Exclude' or as 'Tumor'."""
        if role not in self._drawn:
            self._drawn[role] = self._viewer.add_shapes(
                ndim=2,
                name=f"{role} region",
                edge_color=_COLORS[role],
                face_color="transparent",
                opacity=1.0,
                metadata={OWNED_KEY: True},
                **placement(mpp),
            )
            self._drawn[role].events.data.connect(self._edited)
        layer = self._drawn[role]
        layer.current_edge_width = self._width_px(mpp)
        self._viewer.layers.selection.active = layer
        layer.mode = "add_polygon_lasso"

    def add(self, region: Region, mpp: float | None, *, is_tumor: bool = False) -> None:
        """Show a region that is measured from the corner of the level-0 plane."""
        roles = {"Tumor" if is_tumor else "Include": region.include, "Exclude": region.exclude}
        edges = {role: _edges(parts) for role, parts in roles.items()}
        layer = self._viewer.add_vectors(
            np.concatenate(list(edges.values())),
            name="Tumor outline" if is_tumor else "Imported region",
            edge_color=[_COLORS[role] for role, lines in edges.items() for _ in lines],
            edge_width=self._width_px(mpp),
            vector_style="line",
            opacity=1.0,
            metadata={OWNED_KEY: True},
            **placement(mpp),
        )
        self._imported.append((layer, region, is_tumor))
        self._on_change()

    def _width_px(self, mpp: float | None) -> float:
        return float(_WIDTH_SCREEN_PX / (self._viewer.scene.camera.zoom * (mpp or 1)))

    def _keep_widths(self, _event: object) -> None:
        """Keep imported outlines equally wide on screen. napari measures widths in slide pixels."""
        for layer, _, _ in self._imported:
            width_px = self._width_px(layer.scale[0])
            # Each change rebuilds the layer's mesh, so small ones are skipped.
            if not 2 / 3 < layer.edge_width / width_px < 3 / 2:
                layer.edge_width = width_px

    def layers(self) -> list[Any]:
        return [*self._drawn.values(), *(layer for layer, _, _ in self._imported)]

    def region(self) -> Region | None:
        drawn = Region(_areas(self._drawn.get("Include")), _areas(self._drawn.get("Exclude")))
        return _joined([drawn, *(one for _, one, is_tumor in self._imported if not is_tumor)])

    def tumor(self) -> Region | None:
        drawn = Region(_areas(self._drawn.get("Tumor")))
        return _joined([drawn, *(one for _, one, is_tumor in self._imported if is_tumor)])

    def is_empty(self) -> bool:
        return not self._imported and not any(len(layer.data) for layer in self._drawn.values())

    def clear(self) -> None:
        """Remove every region, without reporting a change."""
        layers = self.layers()
        self._drawn, self._imported = {}, []
        remove_layers(self._viewer, layers)

    def _edited(self, event: Any) -> None:
        if event.action in ("added", "changed", "removed"):
            self._on_change()

    def _forget(self, event: Any) -> None:
        if event.value in self.layers():
            self._drawn = {role: x for role, x in self._drawn.items() if x != event.value}
            self._imported = [one for one in self._imported if one[0] != event.value]
            self._on_change()


def _joined(regions: list[Region]) -> Region | None:
    include = tuple(part for region in regions for part in region.include)
    exclude = tuple(part for region in regions for part in region.exclude)
    return Region(include, exclude) if include or exclude else None


def _areas(layer: Any) -> tuple[shapely.Geometry, ...]:
    if layer is None:
        return ()
    outlines = (
        _ellipse(corners) if kind == "ellipse" else corners
        for corners, kind in zip(layer.data, layer.shape_type, strict=True)
    )
    shapes = [shapely.Polygon(yx[:, ::-1] + 0.5) for yx in outlines if len(yx) > 2]
    return tuple(area for area in valid_areas(shapes, layer.name) if shapely.area(area) > 0)


def _ellipse(corners: Floats) -> Floats:
    """Points along an ellipse, which napari stores as the four corners of the box around it."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)[:, None]
    one, other = (corners[1] - corners[0]) / 2, (corners[3] - corners[0]) / 2
    return np.asarray(corners.mean(axis=0) + np.cos(angles) * one + np.sin(angles) * other)


def _edges(parts: tuple[shapely.Geometry, ...]) -> Floats:
    """The shapes' edges as napari's vectors: (N, 2, 2) starts and steps, each as (y, x)."""
    yx = edges_of(parts)[..., ::-1] - 0.5
    return np.stack([yx[:, 0], yx[:, 1] - yx[:, 0]], axis=1)

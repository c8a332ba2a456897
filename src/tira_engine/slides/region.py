"""Parts of a slide to include or exclude, drawn in the viewer or read from QuPath's GeoJSON."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from tira_engine.arrays import Flags, Floats
from tira_engine.errors import TiraError
from tira_engine.slides.geojson import Area, read_areas

_EXCLUDING_NAMES = {"ignore", "ignore*", "exclude", "excluded", "artifact", "artefact"}
_TUMOR_CLASSES = {"tumor", "tumour"}
# How the names of the annotations that we export begin.
_OUR_NAMES = ("TIRA: ", "TIRA (partial): ")


@dataclass(frozen=True)
class Region:
    """Shapes in level-0 pixels. With nothing to include, all but the excluded is included."""

    include: tuple[shapely.Geometry, ...] = ()
    exclude: tuple[shapely.Geometry, ...] = ()
    # QuPath measures from the corner of the scanned area, which on MRXS and SCN is not (0, 0).
    from_bounds_origin: bool = False

    def on_plane(self, bounds_origin_px: tuple[int, int]) -> "Region":
        """The same region, measured from the corner of the whole level-0 plane."""
        shift = np.array(bounds_origin_px if self.from_bounds_origin else (0, 0))
        include, exclude = (
            tuple(shapely.transform(part, lambda xy: xy + shift) for part in parts)
            for parts in (self.include, self.exclude)
        )
        return Region(include, exclude)

    @property
    def is_everything(self) -> bool:
        return not self.include and not self.exclude

    def identity(self) -> object:
        """The shapes in full, which their `repr` is not."""
        parts = [[shapely.to_wkb(area) for area in areas] for areas in (self.include, self.exclude)]
        return parts, self.from_bounds_origin

    def holds(self, xy_px: Floats) -> Flags:
        """Which of the (N, 2) points belong to the region."""
        inside = np.full(len(xy_px), not self.include)
        points = shapely.STRtree(np.asarray(shapely.points(xy_px)))
        for parts, verdict in ((self.include, True), (self.exclude, False)):
            inside[points.query(np.array(parts, object), "intersects")[1]] = verdict
        return inside


def stored_region(region: Region | None) -> list[list[str]] | None:
    """A region on the level-0 plane, in a form that a file's JSON header keeps exactly."""
    if region is None:
        return None
    return [[area.wkb_hex for area in areas] for areas in (region.include, region.exclude)]


def restored_region(stored: list[list[str]] | None) -> Region | None:
    if stored is None:
        return None
    try:
        include, exclude = (tuple(map(shapely.from_wkb, areas)) for areas in stored)
    except shapely.errors.ShapelyError as error:
        raise ValueError("its outlines cannot be read") from error
    return Region(include, exclude)


def read_region(path: Path | str, *, from_bounds_origin: bool = True) -> Region:
    """Read the annotations of a QuPath export. Those classed Ignore* or Exclude are excluded."""
    areas = read_areas(Path(path))
    # Cells and tiles lie inside annotations, and mark a region only where they stand alone.
    areas = [area for area in areas if area.is_annotation] or areas
    return Region(
        include=tuple(area.shape for area in areas if not _excludes(area)),
        exclude=tuple(area.shape for area in areas if _excludes(area)),
        from_bounds_origin=from_bounds_origin,
    )


def read_tumor(path: Path | str, *, from_bounds_origin: bool = True) -> Region:
    """Read a person's outline of the tumor: the annotations of class Tumor, or of no class.

    Those classed Ignore* or Exclude are cut out of it.
    """
    areas = [area for area in read_areas(Path(path)) if area.is_annotation]
    tumor = tuple(area.shape for area in areas if _is_tumor(area))
    if not tumor:
        raise TiraError(
            f"{Path(path).name} has no annotation of class Tumor, or of no class, other than "
            "those that TIRA wrote. Outline the tumor, and export it again."
        )
    return Region(tumor, tuple(area.shape for area in areas if _excludes(area)), from_bounds_origin)


def _excludes(area: Area) -> bool:
    return not _EXCLUDING_NAMES.isdisjoint([*area.classes, area.name.strip().casefold()])


def _is_tumor(area: Area) -> bool:
    # Our own guesses are no outline, unless somebody has unlocked one to correct it. Nor is the
    # box around them, which has no class.
    if area.name.startswith(_OUR_NAMES) and (area.is_locked or not area.classes):
        return False
    return not _excludes(area) and (not area.classes or area.classes[0] in _TUMOR_CLASSES)

"""Parts of a slide to include or exclude, drawn in the viewer or read from QuPath's GeoJSON."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.slides.geojson import Area, read_areas

# The annotations that we export. The names of our own findings begin with a prefix. The others
# are copies of the shapes that a person gave: what to include, and what to exclude.
OUR_PREFIX, OUR_PARTIAL_PREFIX = "TIRA: ", "TIRA (partial): "
REGION_NAMES = ("Included region", "Excluded region")
OUTLINE_NAMES = ("Outlined tumor", "Excluded from the tumor")
# A measurement of the box around a result: 1 if it is of the whole slide, 0 if of a region.
WHOLE_SLIDE = "whole_slide"
# A class that ends in * is excluded, since QuPath ignores it. This one is the exception: QuPath
# gives it to regions of interest, and only leaves those out of its own training.
REGION_CLASS = "Region*"

_EXCLUDING_NAMES = {"ignore", "ignore*", "exclude", "excluded", "artifact", "artefact"}
_TUMOR_CLASSES = {"tumor", "tumour"}


@dataclass(frozen=True, repr=False)
class Region:
    """A part of a slide, as Shapely shapes in level-0 pixels. A tile is in it if its center is.

    Attributes:
        include: The areas to keep. With none, the whole slide is kept.
        exclude: The areas to cut out of those.
        from_bounds_origin: Whether (0, 0) is the corner of the scanned area, as in QuPath, and not
            that of the whole image. The two differ in MRXS and SCN files.
        in_file_px: Whether the shapes count the file's own pixels, as QuPath does, even if those
            are not square.
    """

    include: tuple[shapely.Geometry, ...] = ()
    exclude: tuple[shapely.Geometry, ...] = ()
    from_bounds_origin: bool = False
    in_file_px: bool = False

    def __repr__(self) -> str:
        return f"<Region: {len(self.include)} included and {len(self.exclude)} excluded shapes>"

    def on_plane(
        self, bounds_origin_px: tuple[int, int], stretch: tuple[float, float] = (1.0, 1.0)
    ) -> "Region":
        """The same region in square pixels, measured from the corner of the whole level-0 plane.

        `stretch` is how many of the file's pixels make one square pixel, in x and in y.
        """
        shift = np.array(bounds_origin_px if self.from_bounds_origin else (0, 0))
        scale = np.array(stretch if self.in_file_px else (1.0, 1.0))
        include, exclude = (
            tuple(shapely.transform(part, lambda xy: (xy + shift) / scale) for part in parts)
            for parts in (self.include, self.exclude)
        )
        return Region(include, exclude)

    @property
    def is_everything(self) -> bool:
        return not self.include and not self.exclude

    def as_plain_values(self) -> object:
        """The shapes as bytes, for a fingerprint."""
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
    parts = (region.include, region.exclude)
    return [[shapely.to_wkb(area, hex=True) for area in areas] for areas in parts]


def restored_region(stored: list[list[str]] | None) -> Region | None:
    if stored is None:
        return None
    try:
        include, exclude = (tuple(map(shapely.from_wkb, areas)) for areas in stored)
    except shapely.errors.ShapelyError as error:
        raise ValueError("its outlines cannot be read") from error
    return Region(include, exclude)


def read_region(path: Path | str, *, from_bounds_origin: bool = True) -> Region:
    """Read the annotations of a QuPath export. Those of an ignored class are excluded.

    A file that we exported gives the region that its result was scored in, or the whole slide.

    Args:
        path: A GeoJSON file, in level-0 pixels.
        from_bounds_origin: Whether QuPath cropped the image to its scanned area, as it does by
            default.

    Raises:
        TiraError: The file is missing, is no GeoJSON, or encloses no area.
    """
    areas = read_areas(Path(path))
    marked = [a for a in areas if _is_a_persons(a) and a.name not in OUTLINE_NAMES]
    boxes = [area for area in areas if _is_our_box(area)]
    says_what_to_score = any(not _excludes(a) or a.name in REGION_NAMES for a in marked)
    if not says_what_to_score and not any(box.measurements.get(WHOLE_SLIDE) for box in boxes):
        if boxes:
            covered = _covered_by_result(areas, Path(path).name)
            return Region(covered, _excluded(marked), from_bounds_origin, in_file_px=True)
        # What somebody picked out of a result is a region. Cells and tiles lie inside
        # annotations, and mark a region only where they stand alone.
        marked = [area for area in areas if area.is_annotation] or areas
    included = tuple(area.shape for area in marked if not _excludes(area))
    return Region(included, _excluded(marked), from_bounds_origin, in_file_px=True)


def read_tumor(path: Path | str, *, from_bounds_origin: bool = True) -> Region:
    """Read a person's outline of the tumor: the annotations of class Tumor, or of no class.

    Those of an ignored class are cut out of it.

    Args:
        path: A GeoJSON file, in level-0 pixels.
        from_bounds_origin: As for `read_region`.

    Raises:
        TiraError: The file cannot be read, or has no such annotation.
    """
    areas = [a for a in read_areas(Path(path)) if _is_a_persons(a) and a.name not in REGION_NAMES]
    tumor = tuple(area.shape for area in areas if _is_tumor(area))
    if not tumor:
        text = (
            f"{Path(path).name} has no annotation of class Tumor, or of no class, other than "
            "those that TIRA wrote. Outline the tumor, and export it again."
        )
        raise TiraError(Note("bad_outline", text, name=Path(path).name))
    return Region(tumor, _excluded(areas), from_bounds_origin, in_file_px=True)


def _covered_by_result(areas: list[Area], name: str) -> tuple[shapely.Geometry, ...]:
    """The tiles of a result whose region is not in the file, as in exports up to 0.4.0."""
    found = [area for area in areas if _is_our_finding(area)]
    # Without a tissue classifier, only flawed tiles are merged into annotations.
    tiles = [area for area in areas if not area.is_annotation] if all(map(_excludes, found)) else []
    is_partial = any(area.name.startswith(OUR_PARTIAL_PREFIX) for area in areas)
    if is_partial or all(map(_excludes, found + tiles)):
        text = (
            f"{name} holds the box around a result of TIRA's, but not the region that it was "
            "scored in. Select or draw the region itself, and export that."
        )
        raise TiraError(Note("bad_outline", text, name=name))
    return tuple(area.shape for area in found + tiles)


def _is_ours(area: Area) -> bool:
    return area.name.startswith((OUR_PREFIX, OUR_PARTIAL_PREFIX))


def _is_our_box(area: Area) -> bool:
    return _is_ours(area) and not area.classes


def _is_our_finding(area: Area) -> bool:
    """Whether we exported this annotation. One that a person has unlocked counts as theirs."""
    return _is_ours(area) and bool(area.classes) and area.is_locked


def _is_a_persons(area: Area) -> bool:
    return area.is_annotation and not _is_our_box(area) and not _is_our_finding(area)


def _excludes(area: Area) -> bool:
    """A derived class, such as 'Tumor: Fold*', is excluded if any of its parts is."""
    is_ignored = any(c.endswith("*") and c != REGION_CLASS.casefold() for c in area.classes)
    names = [*area.classes, area.name.strip().casefold()]
    return is_ignored or not _EXCLUDING_NAMES.isdisjoint(names)


def _excluded(areas: list[Area]) -> tuple[shapely.Geometry, ...]:
    return tuple(area.shape for area in areas if _excludes(area))


def _is_tumor(area: Area) -> bool:
    return not _excludes(area) and (not area.classes or area.classes[0] in _TUMOR_CLASSES)

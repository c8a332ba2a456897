"""How feature files and result files store their `Tiling`."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import h5py
from pydantic import TypeAdapter

from tira_engine.bags.bag import SlideSource, Tiling
from tira_engine.slides.reading import Reading
from tira_engine.slides.region import restored_region, stored_region
from tira_engine.storage.container import Kind, read_array, write_container
from tira_engine.storage.places import coded, decoded

_SLIDE_SOURCE, _READING = TypeAdapter(SlideSource), TypeAdapter(Reading)


def write_with_tiling(
    path: Path, kind: Kind, header: Mapping[str, Any], tiling: Tiling, arrays: Mapping[str, Any]
) -> None:
    """Write a container that holds the tiling beside the given header and arrays."""
    tiles = {
        "count": tiling.count,
        "total": tiling.total,
        "tile_px": tiling.tile_px,
        "slide": tiling.slide and asdict(replace(tiling.slide, path=coded(tiling.slide.path))),
        "files": tiling.files,
        "is_region": tiling.is_region,
        "tile_reading": asdict(tiling.tile_reading),
        "region": stored_region(tiling.region),
    }
    places = {"coords": tiling.xy_px, "coords_um": tiling.xy_um, "flawed": tiling.flawed}
    write_container(path, kind, {"tiling": tiles, **header}, {**places, **arrays})


def tile_counts(header: Mapping[str, Any]) -> Tiling:
    """A tiling without its positions."""
    tiles = header["tiling"]
    slide = tiles["slide"] and tiles["slide"] | {"path": decoded(tiles["slide"]["path"])}
    return Tiling(
        count=int(tiles["count"]),
        total=int(tiles["total"]),
        tile_px=int(tiles["tile_px"]),
        slide=slide and _SLIDE_SOURCE.validate_python(slide),
        files=tuple(tiles["files"]),
        is_region=tiles["is_region"],
        tile_reading=_READING.validate_python(tiles.get("tile_reading", {})),
    )


def read_tiling(file: h5py.File, header: Mapping[str, Any]) -> Tiling:
    tiling = replace(
        tile_counts(header),
        xy_px=read_array(file, "coords"),
        flawed=read_array(file, "flawed").reshape(-1, 3),
        xy_um=read_array(file, "coords_um"),
        region=restored_region(header["tiling"].get("region")),
    )
    if tiling.slide and (tiling.xy_px is None or tiling.xy_px.shape != (tiling.count, 2)):
        raise ValueError("its coordinates do not match its tiles")
    return tiling

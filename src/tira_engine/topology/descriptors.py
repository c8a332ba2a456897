"""The 18 descriptors of the paper's supplement (S1 to S23) and the tumor-lymphocyte interface."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from tira_engine.bags.bag import Bag
from tira_engine.core.arrays import Flags, Floats, Ints, as_numpy
from tira_engine.core.errors import TiraError
from tira_engine.core.notes import Note
from tira_engine.core.tissue import DEFAULT_TISSUES, TissueSet
from tira_engine.topology.layout import Layout
from tira_engine.topology.names import DESCRIPTORS
from tira_engine.topology.neighbors import closer_than, dbscan_counts, neighbor_means, unit_square

EPSILON = 1e-6
PROXIMITY = 0.05
LOCAL_K, INTERFACE_K = 10, 30
DENSITY_KS = (10, 30, 100)
TLS_MIN_TILES = 5
MIN_STROMAL_TILES = 6
_SUM_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class Topology:
    """How a slide's tumor, stroma and lymphocytes are arranged.

    Attributes:
        descriptors: The 18 descriptors by name. One that has no meaning here is NaN.
        interface: (N,) flags of the tumor tiles that have a lymphocyte tile among their 30
            nearest neighbors. None without positions.
    """

    descriptors: Mapping[str, float]
    interface: Flags | None = field(repr=False)


@dataclass(frozen=True, eq=False)
class _Tiles:
    """What the descriptors need to know of each of N tiles, whatever the set of classes."""

    p_lymphocyte: Floats
    p_tumor: Floats
    is_lymphocyte: Flags
    is_stroma: Flags
    is_tumor: Flags

    @classmethod
    def of(cls, p: Floats, tissues: TissueSet) -> "_Tiles":
        lymphocyte, stroma, tumor = map(tissues.index, ("LYM", "STR", "TUM"))
        best = p.argmax(axis=1)
        return cls(p[:, lymphocyte], p[:, tumor], best == lymphocyte, best == stroma, best == tumor)


def describe(
    probabilities: ArrayLike, xy: ArrayLike | None = None, tissues: TissueSet = DEFAULT_TISSUES
) -> Topology:
    """Compute one slide's spatial descriptors, and find its tumor-lymphocyte interface.

    Args:
        probabilities: (N, classes) tissue probabilities, each row summing to 1. A NumPy array or
            a torch tensor, of any precision.
        xy: (N, 2) positions of the tiles, in any unit. Without them, only the five descriptors
            of the slide's composition are given. Pass none for a sample of a slide, because
            leaving tiles out widens every neighborhood.
        tissues: The classes of the columns, such as `Prediction.tissues`.

    Raises:
        TiraError: With the code `bad_array`, if a shape is wrong, a value is not finite, or a row
            is not probabilities.
    """
    p = as_numpy(probabilities).astype(np.float64)
    points: Floats | None = None if xy is None else as_numpy(xy).astype(np.float64)
    if p.shape[1:] != (len(tissues),) or not are_probabilities(p).all():
        text = (
            f"Give probabilities that sum to 1 in each row, with a column for each of "
            f"{', '.join(tissues.codes)}. These have the shape {p.shape}."
        )
        raise TiraError(Note("bad_array", text, array="probabilities"))
    if points is not None and (points.shape != (len(p), 2) or not np.isfinite(points).all()):
        text = f"Give a finite x and y for each of the {len(p)} tiles. The shape is {points.shape}."
        raise TiraError(Note("bad_array", text, array="xy"))
    blank = dict.fromkeys(DESCRIPTORS, math.nan)
    if not len(p):
        return Topology(blank, None)
    if points is None:
        return Topology(blank | _composition(_Tiles.of(p, tissues)), None)
    # On a grid many neighbors are equally far. Sorting into reading order settles those ties, so
    # that no result depends on the order in which the tiles came.
    order = np.lexsort((*p.T, points[:, 0], points[:, 1]))
    tiles, points = _Tiles.of(p[order], tissues), unit_square(points[order])
    values = np.stack([tiles.p_lymphocyte, tiles.p_tumor, tiles.is_lymphocyte], axis=1)
    nearby = neighbor_means(points, values, DENSITY_KS)
    interface = np.empty(len(p), bool)
    interface[order] = tiles.is_tumor & (nearby[INTERFACE_K][:, 2] > 0)
    spatial = _neighborhood(nearby) | _radial(tiles.p_lymphocyte, points)
    return Topology(blank | _composition(tiles) | spatial | _proximity(tiles, points), interface)


def are_probabilities(rows: Floats) -> Flags:
    """(N,) flags of the rows that have no negative value and, but for rounding, sum to 1."""
    return np.asarray((rows >= 0).all(axis=1) & (np.abs(rows.sum(axis=1) - 1) <= _SUM_TOLERANCE))


def describe_bag(bag: Bag, probabilities: Floats, tissues: TissueSet) -> Topology:
    """The descriptors of a bag's specimen, which leave out any control tissue."""
    specimen = specimen_of(Layout.of(bag), probabilities, tissues)
    return describe_part(probabilities, bag.tiling.topology_xy, specimen, tissues)


def specimen_of(layout: Layout | None, probabilities: Floats, tissues: TissueSet) -> Flags:
    """(N,) flags of the tiles to describe. Only the classifier decides, and never an outline."""
    is_tumor = probabilities.argmax(axis=1) == tissues.index("TUM")
    return np.ones_like(is_tumor) if layout is None else layout.specimen(is_tumor)


def describe_part(
    probabilities: Floats, xy: Floats | Ints | None, tiles: Flags, tissues: TissueSet
) -> Topology:
    """The descriptors of the flagged tiles. The interface is found among the other tiles too."""
    if xy is None:
        return describe(probabilities[tiles], None, tissues)
    own, rest = (describe(probabilities[part], xy[part], tissues) for part in (tiles, ~tiles))
    interface = np.zeros(len(tiles), bool)
    for part, found in ((tiles, own), (~tiles, rest)):
        if found.interface is not None:
            interface[part] = found.interface
    return Topology(own.descriptors, interface)


def interface_measures(
    interface: Flags | None, attention: Floats | None, pooled: Flags | None
) -> dict[str, float]:
    """The interface's share of the tiles, and how much more attention it gets than that share.

    The paper's enrichment divides the interface's share of attention by its share of all tiles. A
    model that pools only tumor exceeds 1 on that even with uniform attention. So a second
    enrichment divides by its share of the pooled tiles.
    """
    fraction = enrichment = enrichment_pooled = math.nan
    if interface is not None:
        fraction = float(interface.mean())
        if attention is not None and attention.any() and interface.any():
            attended = float(attention[interface].sum() / attention.sum())
            enrichment = attended / fraction
            if pooled is not None and interface[pooled].any():
                enrichment_pooled = attended / float(interface[pooled].mean())
    return {
        "interface_fraction": fraction,
        "interface_enrichment": enrichment,
        "interface_enrichment_pooled": enrichment_pooled,
    }


def _composition(tiles: _Tiles) -> dict[str, float]:
    return {
        "lymphocyte_abundance": float(tiles.is_lymphocyte.mean()),
        "stromal_abundance": float(tiles.is_stroma.mean()),
        "tumor_abundance": float(tiles.is_tumor.mean()),
        "mean_lymphocyte_confidence": float(tiles.p_lymphocyte.mean()),
        "lymphocyte_variability": float(tiles.p_lymphocyte.std()),
    }


def _neighborhood(nearby: Mapping[int, Floats]) -> dict[str, float]:
    lymphocyte, tumor, share = nearby[LOCAL_K].T
    log_ratio = np.log((lymphocyte + EPSILON) / (tumor + EPSILON))
    entropy_bits = (entr(share) + entr(1 - share)) / math.log(2)
    return {
        "local_immune_neighborhood": float(log_ratio.mean()),
        "local_immune_heterogeneity": float(log_ratio.std()),
        "immune_mixing": float(entropy_bits.mean()),
        **{f"til_density_k{k}": float(nearby[k][:, 2].mean()) for k in DENSITY_KS},
    }


def _radial(lymphocyte: Floats, points: Floats) -> dict[str, float]:
    distance = np.linalg.norm(points - points.mean(axis=0), axis=1)
    rho = distance / (distance.max() or 1)
    peripheral, core = float(np.mean(lymphocyte * rho)), float(np.mean(lymphocyte * (1 - rho)))
    return {
        "peripheral_lymphocytes": peripheral,
        "core_lymphocytes": core,
        "peripheral_immune_ratio": peripheral / (core + EPSILON),
    }


def _proximity(tiles: _Tiles, points: Floats) -> dict[str, float]:
    kinds = (tiles.is_lymphocyte, tiles.is_stroma, tiles.is_tumor)
    lymphocytes, stroma, tumor = (points[kind] for kind in kinds)
    total = len(lymphocytes) + EPSILON
    by_stroma = int(closer_than(lymphocytes, stroma, PROXIMITY).sum())
    clusters, clustered = dbscan_counts(lymphocytes, PROXIMITY, TLS_MIN_TILES)
    return {
        "stromal_til_infiltration": by_stroma / total if len(stroma) >= MIN_STROMAL_TILES else 0.0,
        "intratumoral_til": int(closer_than(lymphocytes, tumor, PROXIMITY).sum()) / total,
        "tls_count": float(clusters),
        "tls_fraction": clustered / total,
    }


def interface_measures_of_part(
    topology: Topology, attention: Floats | None, pooled: Flags | None, part: Flags
) -> dict[str, float]:
    """`interface_measures` of the flagged tiles alone."""
    return interface_measures(
        None if topology.interface is None else topology.interface[part],
        None if attention is None else attention[part],
        None if pooled is None else pooled[part],
    )

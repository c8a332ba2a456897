"""The 18 descriptors of the paper's supplement (S1 to S23) and the tumor-lymphocyte interface."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from tira_engine.bags.bag import Bag
from tira_engine.core.arrays import Flags, Floats, Ints
from tira_engine.core.tissue import LYM, STR, TUM
from tira_engine.topology.names import DESCRIPTORS
from tira_engine.topology.neighbors import closer_than, dbscan_counts, neighbor_means, unit_square
from tira_engine.topology.pieces import Layout

EPSILON = 1e-6
PROXIMITY = 0.05
LOCAL_K, INTERFACE_K = 10, 30
DENSITY_KS = (10, 30, 100)
TLS_MIN_TILES = 5
MIN_STROMAL_TILES = 6


@dataclass(frozen=True, eq=False)
class Topology:
    """Descriptors by name, NaN where one has no meaning, and the (N,) interface tiles if known."""

    descriptors: Mapping[str, float]
    interface: Flags | None


def describe_bag(bag: Bag, probabilities: Floats) -> Topology:
    """The descriptors of a bag's specimen, which leave out any control tissue."""
    specimen = specimen_of(Layout.of(bag), probabilities)
    return describe_part(probabilities, bag.tiling.topology_xy, specimen)


def specimen_of(layout: Layout | None, probabilities: Floats) -> Flags:
    """(N,) the tiles to describe. They follow the classifier, and so no outline moves them."""
    is_tumor = probabilities.argmax(axis=1) == TUM
    return np.ones_like(is_tumor) if layout is None else layout.specimen(is_tumor)


def describe_part(probabilities: Floats, xy: Floats | Ints | None, tiles: Flags) -> Topology:
    """The descriptors of the flagged tiles, with the interface of all tiles."""
    if xy is None:
        return describe(probabilities[tiles], None)
    own, rest = (describe(probabilities[part], xy[part]) for part in (tiles, ~tiles))
    interface = np.zeros(len(tiles), bool)
    for part, found in ((tiles, own), (~tiles, rest)):
        if found.interface is not None:
            interface[part] = found.interface
    return Topology(own.descriptors, interface)


def describe(probabilities: Floats, xy: Floats | Ints | None) -> Topology:
    """Descriptors of one slide from (N, 9) tissue probabilities and (N, 2) tile positions.

    Pass no positions for a sample of a slide: thinning widens every neighborhood, so spatial
    descriptors of a sample are not the slide's.
    """
    p = probabilities.astype(np.float64)
    blank = dict.fromkeys(DESCRIPTORS, math.nan)
    if not len(p):
        return Topology(blank, None)
    if xy is None:
        return Topology(blank | _composition(p), None)
    # Reading order breaks the ties of a grid, so no result depends on how the tiles came.
    order = np.lexsort((*p.T, xy[:, 0], xy[:, 1]))
    p, points = p[order], unit_square(xy[order])
    labels = p.argmax(axis=1)
    values = np.stack([p[:, LYM], p[:, TUM], labels == LYM], axis=1)
    nearby = neighbor_means(points, values, DENSITY_KS)
    interface = np.empty(len(p), bool)
    interface[order] = (labels == TUM) & (nearby[INTERFACE_K][:, 2] > 0)
    spatial = _neighborhood(nearby) | _radial(p[:, LYM], points) | _proximity(labels, points)
    return Topology(blank | _composition(p) | spatial, interface)


def interface_measures(
    interface: Flags | None, attention: Floats | None, pooled: Flags | None
) -> dict[str, float]:
    """The interface's share of the tiles, and its share of attention divided by that.

    The paper divides by the share among all tiles. A model that pools one tissue alone exceeds 1
    on that measure even with uniform attention, so the share among pooled tiles is given too.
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


def _composition(p: Floats) -> dict[str, float]:
    labels = p.argmax(axis=1)
    return {
        "lymphocyte_abundance": float(np.mean(labels == LYM)),
        "stromal_abundance": float(np.mean(labels == STR)),
        "tumor_abundance": float(np.mean(labels == TUM)),
        "mean_lymphocyte_confidence": float(p[:, LYM].mean()),
        "lymphocyte_variability": float(p[:, LYM].std()),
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


def _proximity(labels: Ints, points: Floats) -> dict[str, float]:
    lymphocytes, stroma, tumor = (points[labels == tissue] for tissue in (LYM, STR, TUM))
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

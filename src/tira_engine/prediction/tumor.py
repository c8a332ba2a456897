"""Is there tumor, and where?

On a large slide, any classifier mistakes some scattered tiles for tumor, and those must not add up
to one. So a slide needs a focus: a patch of neighboring tiles that all look like tumor. The focus
must reach an area, and not a share of the slide, so that a small carcinoma in a large resection
counts. In a sample or a folder of tile images, few tiles have neighbors, so a large share of tumor
will do instead.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from tira_engine.bags.bag import Bag
from tira_engine.core.arrays import Flags, Floats
from tira_engine.core.tissue import TissueSet
from tira_engine.models.folder import TissueModel
from tira_engine.topology.adjacency import Adjacency

_LIKELY = 0.5
# Invasive glands lie scattered in these tissues, so neighbors of these classes count only half
# against a tile being tumor. The others, such as healthy mucosa and lymphocytes, count in full.
_TUMOR_BED = ("ADI", "BACK", "MUC", "MUS", "STR")
# Without a focus, this share of the tiles must surely be tumor.
_LEAST_SHARE = 0.1
# The accepted chance that a sample shows that share although its slide has less.
_SAMPLE_DOUBT = 0.05
# Part of any adenoma looks like carcinoma, so less carcinoma than this share is not believed.
_LEAST_CARCINOMA_SHARE = 1 / 3


@dataclass(frozen=True, eq=False)
class Tumor:
    """The tumor that was found among N tiles.

    Attributes:
        tiles: (N,) flags of the tumor and its mucin.
        adenoma_beside: (N,) flags of adenoma beside a carcinoma, which `tiles` leaves out.
        is_adenoma: Whether the whole tumor looks like an adenoma.
    """

    tiles: Flags
    adenoma_beside: Flags
    is_adenoma: bool = False


def classed_as(code: str, probabilities: Floats, tissues: TissueSet) -> Flags:
    """(N,) flags of the tiles whose likeliest class is this one. All False if the set lacks it."""
    return np.isin(probabilities.argmax(axis=1), tissues.indices(code))


def find_tumor(
    bag: Bag, probabilities: Floats, tissue: TissueModel, min_mm2: float
) -> Tumor | None:
    """The tumor of a bag, or None if it has none of at least this area."""
    tissues, confidence = tissue.card.tissues, tissue.card.focus_confidence
    p_tumor = probabilities[:, tissues.index("TUM")]
    is_tumor, is_mucin = (classed_as(code, probabilities, tissues) for code in ("TUM", "MUC"))
    nothing = np.zeros_like(is_tumor)
    if not is_tumor.any() or bag.area_mm2(is_tumor) < min_mm2:
        return None
    if confidence is None:
        return Tumor(is_tumor, nothing)
    adjacency = Adjacency.of(bag)
    tumor_around = adjacency.means(p_tumor)
    p_bed = probabilities[:, tissues.indices(*_TUMOR_BED)].sum(axis=1)
    around = tumor_around / (1 - adjacency.means(p_bed) / 2)
    is_sure = around >= confidence
    focus_mm2 = np.bincount(adjacency.patches(around >= _LIKELY), is_sure) * bag.recipe.tile_mm2
    has_focus = adjacency.has_positions and is_sure.any() and focus_mm2.max() >= min_mm2
    is_whole = adjacency.has_positions and not bag.tiling.is_partial
    if not has_focus and (is_whole or _least_share(bag, is_sure) < _LEAST_SHARE):
        return None

    is_near_sure = adjacency.means(is_sure.astype(float)) > 0

    def grown(tiles: Flags) -> Flags:
        """These tiles and the mucin that touches them, without patches far from sure tumor."""
        tiles, seeds = tiles | is_mucin, tiles & is_near_sure
        patches = adjacency.patches(tiles)
        return np.isin(patches, patches[seeds]) if is_whole else tiles

    whole = grown(is_tumor)
    if not whole.any():
        return None
    chances = tissue.classifier.adenoma_chances(bag.features)
    if chances is None:
        return Tumor(whole, nothing)
    is_adenoma = adjacency.means(chances * p_tumor) > _LIKELY * tumor_around
    carcinoma = grown(is_tumor & ~is_adenoma)
    if carcinoma.sum() < _LEAST_CARCINOMA_SHARE * whole.sum():
        return Tumor(whole, nothing, is_adenoma=True)
    return Tumor(carcinoma, whole & is_tumor & is_adenoma)


def _least_share(bag: Bag, tiles: Flags) -> float:
    """The flagged tiles' share of the bag. For a sample, the share's lower confidence bound."""
    share, fields = float(tiles.mean()), len(np.unique(bag.field_numbers()))
    if not (bag.tiling.is_partial and share):
        return share
    return float(betaincinv(share * fields, (1 - share) * fields + 1, _SAMPLE_DOUBT))

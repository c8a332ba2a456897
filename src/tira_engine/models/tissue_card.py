"""The part of a card that describes the tissue classifier."""

from typing import Annotated

from pydantic import AfterValidator

from tira_engine.core.tissue import TissueClass, TissueSet
from tira_engine.models.card_base import Record, Share


class TissueCard(Record):
    """What a tissue classifier was trained on, and the limits that its checks apply.

    Attributes:
        classes: Its classes, in the order of its probabilities.
        tiles: The number of training tiles of each class, by code.
        max_strangeness: Tiles further than this from the training tiles are unfamiliar.
        believable_shrink: The range of apparent scale that passes, where 1 is the right scale.
        focus_confidence: The tumor probability that a focus of tumor must reach. With None, every
            tile that is classed as tumor counts.
        tells_adenoma: Whether it can tell adenoma from carcinoma.
    """

    classes: Annotated[tuple[TissueClass, ...], AfterValidator(lambda c: TissueSet(c).classes)]
    tiles: dict[str, int]
    max_strangeness: float
    believable_shrink: tuple[float, float]
    focus_confidence: Share | None = None
    tells_adenoma: bool = False

    @property
    def tissues(self) -> TissueSet:
        return TissueSet(self.classes)

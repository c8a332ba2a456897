"""Which of a file's channels are red, green and blue, and how many bits of each are used."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from tira_engine.core.arrays import Pixels
from tira_engine.slides.slide import on_white
from tira_engine.slides.unsupported import unsupported

EXPORT_AS_RGB = "Export it as 8-bit RGB."
Order = tuple[int, ...]
Samples = np.ndarray[Any, np.dtype[np.uint8 | np.uint16]]
_PRIMARIES = ("red", "green", "blue")


@dataclass(frozen=True)
class Channel:
    """What the metadata say of one channel. `color` is the one to show it in, as 0xRRGGBB."""

    name: str = ""
    color: int | None = None

    @property
    def named_primary(self) -> int | None:
        """0, 1 or 2 for a name such as 'Red', 'TL green' or 'B'."""
        words = set(re.findall("[a-z]+", self.name.lower()))
        named = [i for i, name in enumerate(_PRIMARIES) if name in words or words == {name[0]}]
        return named[0] if len(named) == 1 else None

    @property
    def hue(self) -> tuple[int, ...] | None:
        """The primaries that are strong in its color. White and grey say nothing."""
        parts = (self.color or 0).to_bytes(3)
        strong = tuple(i for i, part in enumerate(parts) if part > max(parts) / 2)
        return strong if 0 < len(strong) < 3 else None

    @property
    def says_color(self) -> bool:
        return self.named_primary is not None or self.hue is not None


@dataclass(frozen=True)
class Encoding:
    """How stored samples become RGB. `order` is where red, green and blue lie among them.

    `alpha` is the Pillow mode of samples whose fourth is their opacity.
    """

    order: Order
    bits: int
    alpha: Literal["RGBA", "RGBa"] | None = None

    def rgb(self, samples: Samples) -> Pixels:
        if samples.dtype != np.uint8:
            samples = (samples >> (self.bits - 8)).clip(max=255).astype(np.uint8)
        if self.alpha:
            size, rgba = samples.shape[1::-1], samples[..., [*self.order, 3]]
            return on_white(Image.frombytes(self.alpha, size, rgba.tobytes()))
        # A slice copies nothing.
        return np.asarray(samples[..., slice(3) if self.order == (0, 1, 2) else list(self.order)])


def rgb_order(path: Path, channels: Sequence[Channel], count: int) -> Order:
    """Where red, green and blue lie among `count` channels. Unmarked ones are in that order."""
    if count < 3:
        return 0, 0, 0
    if len(channels) != count:
        return 0, 1, 2
    hues = [channel.hue for channel in channels]
    by_name = _places([channel.named_primary for channel in channels], range(3))
    by_color = _places(hues, [(0,), (1,), (2,)])
    if by_name and by_color and by_name != by_color:
        raise unsupported(path, "a channel whose name and color disagree", EXPORT_AS_RGB)
    if not (by_name or by_color) and len(set(hues) - {None}) > 1:
        raise unsupported(
            path, "an image of other channels than red, green and blue", EXPORT_AS_RGB
        )
    return by_name or by_color or (0, 1, 2)


def _places(marks: Sequence[object], wanted: Sequence[object]) -> Order | None:
    is_clear = all(marks.count(mark) == 1 for mark in wanted)
    return tuple(marks.index(mark) for mark in wanted) if is_clear else None

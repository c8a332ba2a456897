"""Bringing a field to a standard white and a standard depth of stain before it is encoded.

A lamp's cast adds a constant to each channel's optical density, and a gamma or a weaker stain
multiplies it. Taking both out leaves the encoder nearly the same picture from any scanner.
"""

import torch
from torch import Tensor, nn

# Keeps the noise of nearly black pixels from dominating the densities.
_FLARE = 16
_WHITE_QUANTILE = 0.01
# Glass and fat have less contrast than this, and are not stretched to look like tissue.
_MIN_DEPTH = 0.12
# The root mean square density of red, green and blue in a usual H&E field.
_STANDARD_DEPTH = (0.42, 0.66, 0.36)
_STANDARD_WHITE, _BRIGHTEST = 250, 270


def balanced(pixels: Tensor) -> Tensor:
    """(B, 3, H, W) values from 0 to 255, each picture balanced by its own pixels alone."""
    density = -torch.log((pixels + _FLARE) / (255 + _FLARE))
    # Measured on a reduced copy, which neither blur nor noise changes much.
    coarse = nn.functional.avg_pool2d(density, 4).flatten(2)
    white = coarse.quantile(_WHITE_QUANTILE, dim=2, keepdim=True)
    depth = ((coarse - white).square().mean(2, keepdim=True) + _MIN_DEPTH**2).sqrt()
    gain = depth.new_tensor(_STANDARD_DEPTH)[:, None] / depth
    standard = (density - white[..., None]) * gain[..., None]
    return (_STANDARD_WHITE * torch.exp(-standard)).clamp(max=_BRIGHTEST)

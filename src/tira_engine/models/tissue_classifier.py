"""The MLP that gives each tile its tissue probabilities (S1), from unsuppressed features."""

import numpy as np
import torch
from torch import Tensor, nn

from tira_engine.core.arrays import Floats

FAMILIAR_AXES = 128


class TissueClassifier(nn.Module):
    """Classifies tiles, and measures how unlike the training tiles they are, and at what scale.

    With `tells_adenoma`, a second head says which tumor tiles are adenoma and not carcinoma.
    """

    center: Tensor
    scale: Tensor
    axes: Tensor
    spreads: Tensor
    probe: Tensor

    def __init__(self, width: int, classes: int, *, tells_adenoma: bool = False) -> None:
        super().__init__()
        axes = min(FAMILIAR_AXES, width // 2)
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("axes", torch.zeros(width, axes))
        # The standard deviation along each axis, and last that of each remaining dimension.
        self.register_buffer("spreads", torch.ones(axes + 1))
        self.register_buffer("probe", torch.zeros(width + 1))
        self.layers = nn.Sequential(
            nn.Linear(width, 256), nn.ReLU(), nn.Dropout(0.25), nn.Linear(256, classes)
        )
        self.adenoma = nn.Linear(256, 1) if tells_adenoma else None

    def standardized(self, features: Tensor) -> Tensor:
        return (features - self.center) / self.scale

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.layers(self.standardized(features))
        return logits

    @torch.inference_mode()
    def probabilities(self, features: Floats) -> Floats:
        """(N, classes) probabilities of (N, width) features, in the order of the card's classes."""
        return np.asarray(self(torch.from_numpy(features)).softmax(-1))

    @torch.inference_mode()
    def adenoma_chances(self, features: Floats) -> Floats | None:
        """(N,) chances that each tile is adenoma, supposing that it is tumor."""
        if self.adenoma is None:
            return None
        hidden = self.layers[:-1](self.standardized(torch.from_numpy(features)))
        return np.asarray(self.adenoma(hidden)[:, 0].sigmoid())

    @torch.inference_mode()
    def strangeness(self, features: Floats) -> Floats:
        """(N,) Mahalanobis distances from the training tiles. A typical training tile's is 1."""
        z = self.standardized(torch.from_numpy(features))
        along = z @ self.axes
        beyond = (z.square().sum(-1) - along.square().sum(-1)).clamp(min=0)
        squared = (along / self.spreads[:-1]).square().sum(-1) + beyond / self.spreads[-1] ** 2
        return np.asarray((squared / z.shape[-1]).sqrt())

    @torch.inference_mode()
    def apparent_shrink(self, features: Floats) -> Floats:
        """(N,) how many times too small the tissue looks: about 1 at the right resolution."""
        z = self.standardized(torch.from_numpy(features))
        return np.asarray((z @ self.probe[:-1] + self.probe[-1]).exp2())

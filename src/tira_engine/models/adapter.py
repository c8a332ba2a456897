"""What stage 1 learns: direction suppression (Eq. 2) and the biology projector (Eq. 3, 8)."""

import torch
from torch import Tensor, nn

BIOLOGY_WIDTH = 512
_MOST_STEADY_AXES = 256


def projector(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, 1024),
        nn.LayerNorm(1024),
        nn.GELU(),
        nn.Linear(1024, BIOLOGY_WIDTH),
        nn.LayerNorm(BIOLOGY_WIDTH),
    )


def topology_head(targets: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(BIOLOGY_WIDTH, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, targets)
    )


class Adapter(nn.Module):
    """Turns tile features into a fold's input: the residual r, followed by the biology vector q.

    The residual is a feature vector without its component along `direction`, which is zero where
    nothing is suppressed. `center` and `scale` standardize it, if the model was trained so. A
    `steady` adapter then shrinks it along each of `steady_axes`, by the share in `steady_cuts`.
    The projector makes q from r. With no stage 1 `targets` there is no projector, and no q.
    """

    direction: Tensor
    center: Tensor
    scale: Tensor
    target_mean: Tensor
    target_sd: Tensor
    steady_axes: Tensor
    steady_cuts: Tensor

    def __init__(self, width: int, targets: int, *, steady: bool = False) -> None:
        super().__init__()
        self.register_buffer("direction", torch.zeros(width))
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("target_mean", torch.zeros(targets))
        self.register_buffer("target_sd", torch.ones(targets))
        self.has_projector, self.is_steady = targets > 0, steady
        if steady:
            axes = min(_MOST_STEADY_AXES, width)
            self.register_buffer("steady_axes", torch.zeros(width, axes))
            self.register_buffer("steady_cuts", torch.zeros(axes))
        if self.has_projector:
            self.projector = projector(width)
            self.topology_head = topology_head(targets)

    def residual(self, features: Tensor) -> Tensor:
        suppressed = features - (features @ self.direction)[..., None] * self.direction
        residual = (suppressed - self.center) / self.scale
        if not self.is_steady:
            return residual
        return residual - (residual @ self.steady_axes * self.steady_cuts) @ self.steady_axes.T

    def forward(self, features: Tensor) -> Tensor:
        residual = self.residual(features)
        if not self.has_projector:
            return residual
        return torch.cat([residual, self.projector(residual)], dim=-1)

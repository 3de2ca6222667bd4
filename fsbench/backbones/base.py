"""What every backbone offers."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from fsbench.backbones.recompute import recomputing
from fsbench.errors import UserError
from fsbench.settings.base import BackboneSettings


class Backbone(nn.Module):
    """Maps normalised images [n, 3, size, size] to feature maps [n, channels, height, width]."""

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # of the pixels it expects, on 0-1; ImageNet's
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    recompute: bool = False  # trade time for memory; no result changes
    layers: nn.Module

    def forward(self, images: Tensor) -> Tensor:
        with recomputing(self.layers) if self.recompute and torch.is_grad_enabled() else nullcontext():
            return self.feature_maps(images)

    def feature_maps(self, images: Tensor) -> Tensor:
        return self.layers(images)


def check_built_in(settings: BackboneSettings, image_size: int, smallest: int) -> None:
    """Refuse what fsbench's own backbones cannot do."""
    if image_size < smallest:
        raise UserError(
            f"{settings.name} needs images of at least {smallest} px, not {image_size}. Raise image_size."
        )
    if settings.pretrained:
        raise UserError(
            f"{settings.name} has no pretrained weights. Use a timm model such as resnet18, or a run."
        )

"""Conv-4: Vinyals et al., "Matching Networks for One Shot Learning", NeurIPS 2016."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fsbench.backbones.autograd import eager
from fsbench.backbones.base import Backbone, check_built_in
from fsbench.backbones.batch_norm import BatchNorm
from fsbench.backbones.convolution import Convolution
from fsbench.backbones.patches import output_moments
from fsbench.backbones.pooling import pool_positives, relu_pool
from fsbench.settings.backbones import Conv4Settings

CHUNK = 2**21  # activations that stay in the CPU's cache from the convolution to the pooling


class ConvBlock(nn.Module):
    """3x3 convolution, batch norm, ReLU and 2x2 max pooling."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = Convolution(inputs, outputs)
        self.norm = BatchNorm(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        if eager() and maps.is_cpu:
            # At any size, so that an image's rounding does not depend on how many come with it.
            if not self.training and not torch.is_grad_enabled():
                return self.folded(maps, self.norm.running_mean, self.norm.running_var)
            pixels = maps[:, 0].numel()
            fixed_images = self.conv.in_channels <= 3 and not maps.requires_grad
            if self.training and fixed_images and pixels * self.conv.out_channels >= CHUNK:
                with torch.autocast("cpu", enabled=False):
                    mean, variance = output_moments(maps, self.conv.weight)
                self.norm.record(mean, variance, pixels)
                return self.folded(maps, mean, variance)
        return relu_pool(self.norm(self.conv(maps)))

    def folded(self, maps: Tensor, mean: Any, variance: Any) -> Tensor:
        """With known statistics, batch norm is part of the convolution, and images are independent."""
        gain = self.norm.weight * (variance + self.norm.eps).rsqrt()
        weight, bias = self.conv.weight * gain[:, None, None, None], self.norm.bias - mean * gain
        images = max(1, CHUNK // (maps.shape[2] * maps.shape[3] * len(weight)))
        pooled = [pool_positives(F.conv2d(chunk, weight, bias, padding=1)) for chunk in maps.split(images)]
        return torch.cat(pooled).relu_()


class Conv4(Backbone):
    def __init__(self, settings: Conv4Settings, image_size: int) -> None:
        super().__init__()
        check_built_in(settings, image_size, smallest=16)
        width = settings.channels
        self.layers = nn.Sequential(*(ConvBlock(inputs, width) for inputs in (3, width, width, width)))

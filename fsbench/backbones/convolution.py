"""A convolution whose derivatives of every order are the three ordinary kernels.

sum(output * conv(input, weight)) is linear in each of its three tensors. The convolution, its input gradient
and its weight gradient are the three partial derivatives of that sum, so the derivative of any one of them
is another. PyTorch's own second derivative uses a slow, image-sized filter, even if nothing needs the result.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

from fsbench.backbones.autograd import eager, traceable, wanted

INPUT, WEIGHT, OUTPUT = range(3)


class Geometry(NamedTuple):
    input_shape: torch.Size
    weight_shape: torch.Size
    stride: int

    def partial(self, role: int, first: Tensor, second: Tensor) -> Tensor:
        """The derivative for one role, from the tensors in the other two."""
        stride, padding = self.stride, self.weight_shape[-1] // 2
        if role == OUTPUT:
            return F.conv2d(first, second, None, stride, padding)
        if role == WEIGHT:
            return conv2d_weight(first, self.weight_shape, second, stride, padding)
        return conv2d_input(self.input_shape, first, second, stride, padding)


class Partial(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, role: int, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(first, second)
        ctx.role, ctx.geometry = role, geometry
        first, second = (each.contiguous(memory_format=torch.channels_last) for each in (first, second))
        return geometry.partial(role, first, second)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        tensors = list(ctx.saved_tensors)
        tensors.insert(ctx.role, traceable(gradient))
        others = [role for role in (INPUT, WEIGHT, OUTPUT) if role != ctx.role]
        gradients = [
            Partial.apply(*tensors[:role], *tensors[role + 1 :], role, ctx.geometry) if needed else None
            for role, needed in zip(others, wanted(ctx), strict=True)
        ]
        return *gradients, None, None


def convolve(maps: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    """`conv2d` without bias, padded by half the filter."""
    if not (torch.is_grad_enabled() and eager()):
        return F.conv2d(maps, weight, None, stride, weight.shape[-1] // 2)
    device = maps.device.type
    if not maps.is_meta and torch.is_autocast_enabled(device) and maps.dtype != torch.float64:
        maps = maps.to(torch.get_autocast_dtype(device))
    weight = weight.to(maps.dtype)
    return Partial.apply(
        traceable(maps), traceable(weight), OUTPUT, Geometry(maps.shape, weight.shape, stride)
    )


class Convolution(nn.Conv2d):
    """A padded convolution without bias, which the batch norm after it would cancel."""

    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, padding=size // 2, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        return convolve(maps, self.weight, self.stride[0])

"""ReLU and 2x2 max pooling on the CPU, by integer arithmetic on the bits of the floats.

Positive floats are ordered as their bits are, and the ReLU makes the order of the negative ones irrelevant.
Integer comparisons need no conversion from bfloat16, and a choice is kept as a mask, not as 64-bit indices.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from fsbench.backbones.autograd import eager

INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their size in bytes
AXES = (1, 2)  # rows, then columns, of [n, height, width, channels]
SMALL = 2**17  # activations; below this, the time goes into calls, and PyTorch's single one wins


def relu_pool(maps: Tensor) -> Tensor:
    """`max_pool2d(relu(maps), 2)`."""
    return F.relu(pool_positives(maps))


def pool_positives(maps: Tensor) -> Tensor:
    """The maximum of each window that has a positive value, and any value of one that has none."""
    if not eager() or not maps.is_cpu or maps.numel() < SMALL:
        return F.max_pool2d(maps, 2)
    if maps.requires_grad:
        return Choose.apply(maps, [])
    bits = as_bits(maps)
    for axis in AXES:
        bits = torch.maximum(*pairs(bits, axis))
    return as_maps(bits, maps.dtype)


def as_bits(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).contiguous().view(INTEGERS[maps.element_size()])


def as_maps(bits: Tensor, dtype: torch.dtype) -> Tensor:
    return bits.view(dtype).permute(0, 3, 1, 2)


def pairs(bits: Tensor, axis: int) -> tuple[Tensor, ...]:
    """The even and the odd rows or columns, without a last one that has no partner."""
    half = bits.shape[axis] // 2
    return bits.narrow(axis, 0, 2 * half).unflatten(axis, (half, 2)).unbind(axis + 1)


class Choose(torch.autograd.Function):
    """One value of each window: that which `masks` name or, if there are none yet, the largest."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, masks: list[Tensor]) -> Tensor:
        bits, used = as_bits(maps), []
        for step, axis in enumerate(AXES):
            even, odd = pairs(bits, axis)
            if masks:
                mask = masks[step]
                bits = (odd - even).mul_(mask).add_(even)  # exact: integers wrap around
            else:
                bits = torch.maximum(even, odd)
                mask = torch.gt(odd, even, out=torch.empty_like(bits)).short()
            used.append(mask)
        ctx.save_for_backward(*used)
        ctx.size = maps.shape[2:]
        return as_maps(bits, maps.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return Spread.apply(gradient, list(ctx.saved_tensors), ctx.size), None


class Spread(torch.autograd.Function):
    """The transpose of Choose: each value goes back to its place in a window of zeros."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, masks: list[Tensor], size: torch.Size) -> Tensor:
        bits = as_bits(maps)
        for axis, mask, length in reversed(list(zip(AXES, masks, size, strict=True))):
            wider = bits.new_empty(*bits.shape[:axis], length, *bits.shape[axis + 1 :])
            even, odd = pairs(wider, axis)
            torch.sub(bits, torch.mul(bits, mask, out=odd), out=even)
            if length % 2:
                wider.select(axis, -1).zero_()
            bits = wider
        ctx.save_for_backward(*masks)
        return as_maps(bits, maps.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return Choose.apply(gradient, list(ctx.saved_tensors)), None, None

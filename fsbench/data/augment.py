"""Augmentation of a whole batch on its device, each image with its own random choices.

Images are floats from 0 to 1, [n, 3, side, side]. A crop, a flip and a blur act on rows and columns apart,
so each is a pair of small matrices and any chain of them is applied in two products.
"""

import math

import torch
from torch import Tensor

SHIFT = 8 / 84  # of the side: Gidaris et al. pad 84 px by 8 and crop
_LUMA = (0.299, 0.587, 0.114)


def _uniform(images: Tensor, low: float, high: float, *shape: int) -> Tensor:
    return images.new_empty(len(images), *shape).uniform_(low, high)


def _chance(images: Tensor, probability: float, *shape: int) -> Tensor:
    return _uniform(images, 0, 1, *shape) < probability


def _apply(matrices: Tensor, images: Tensor) -> Tensor:
    """`matrices` is [n, 2, new side, side]: for the columns, then for the rows."""
    across = (images.flatten(1, 2) @ matrices[:, 0].mT).unflatten(1, (3, -1))
    return matrices[:, 1:] @ across


def _sampling(scale: Tensor, shift: Tensor, side: int, size: int) -> Tensor:
    grid = torch.linspace(-1, 1, size, dtype=scale.dtype, device=scale.device)
    source = (scale[..., None] * grid + shift[..., None] + 1) * ((side - 1) / 2)  # [n, 2, size], in pixels
    return (1 - (source[..., None] - torch.arange(side, device=scale.device)).abs()).relu()


def crop(images: Tensor, scale: Tensor, shift: Tensor, size: int) -> Tensor:
    """Bilinear views, black outside the image and differentiable in their boxes.

    `scale` and `shift` are [n, 2] for x and y, where the image runs from -1 to 1. A negative scale mirrors.
    """
    return _apply(_sampling(scale, shift, images.shape[-1], size), images)


def _mirrored(scale: Tensor, flip: bool) -> Tensor:
    if not flip:
        return scale
    return torch.stack([torch.where(_chance(scale, 0.5), -scale[:, 0], scale[:, 0]), scale[:, 1]], dim=1)


def random_boxes(images: Tensor, smallest_area: float = 0.2) -> tuple[Tensor, Tensor]:
    """The random resized crop: uniform in area, with sides from 3:4 to 4:3."""
    area = _uniform(images, smallest_area, 1)
    stretch = _uniform(images, -1, 1) * (-area.log()).clamp(max=math.log(4 / 3))  # no more than still fits
    scale = (area[:, None] * torch.stack([stretch, -stretch], dim=1).exp()).sqrt()
    return scale, _uniform(images, -1, 1, 2) * (1 - scale)


def recolour(images: Tensor, hue: float, probability: float, grey: float) -> Tensor:
    """Jitter brightness, contrast and saturation by 0.4 and hue as given, or turn grey: one affine map."""
    identity = torch.eye(3, dtype=images.dtype, device=images.device)
    to_grey = sum(weight * identity[channel] for channel, weight in enumerate(_LUMA)).expand(3, 3)  # type: ignore[union-attr]
    jittered = _chance(images, probability, 1, 1)
    brightness, contrast, saturation = (1 + jittered * _uniform(images, -0.4, 0.4, 1, 1) for _ in range(3))
    saturation = saturation * ~_chance(images, grey, 1, 1)
    angle = jittered * _uniform(images, -hue, hue, 1, 1) * (2 * math.pi)
    cross = (identity.roll(1, 0) - identity.roll(1, 1)) / math.sqrt(3)
    turn = angle.cos() * identity + angle.sin() * cross + (1 - angle.cos()) / 3  # about the grey axis
    matrix = brightness * turn @ (to_grey + saturation * (identity - to_grey))
    pixels = images.flatten(2)
    mean = brightness * (to_grey @ pixels.mean(2, keepdim=True))
    return torch.baddbmm((1 - contrast) * mean, contrast * matrix, pixels).clamp_(0, 1).view(images.shape)


def _blurring(images: Tensor) -> Tensor:
    """MoCo v2's Gaussian, whose 0.1 to 2 px were meant for a side of 224."""
    side = images.shape[-1]
    sigma = torch.where(_chance(images, 0.5, 1, 1), _uniform(images, 0.1, 2, 1, 1) * side / 224, 0.01)
    pixels = torch.arange(side, dtype=images.dtype, device=images.device)
    exponents = -0.5 * ((pixels[:, None] - pixels) / sigma) ** 2
    return exponents.clamp(min=-30).softmax(-1)[:, None]  # the clamp keeps slow denormals away


def distort(images: Tensor, flip: bool, size: int | None = None) -> Tensor:
    """MoCo v2's colour jitter, blur and flip, and with a `size` its random crop too."""
    images, side = recolour(images, hue=0.1, probability=0.8, grey=0.2), images.shape[-1]
    whole = images.new_ones(len(images), 2)
    scale, shift = random_boxes(images) if size else (whole, 0 * whole)
    sampling = _sampling(_mirrored(scale, flip), shift, side, size or side)
    return _apply((sampling.flatten(1, 2) @ _blurring(images)[:, 0]).view(sampling.shape), images)


def augment(images: Tensor, kind: str, flip: bool, size: int) -> Tensor:
    """The input of a supervised loss, as `train.augment` names it."""
    if kind == "strong":
        return distort(images, flip, size)
    if kind == "standard":
        images = recolour(images, hue=0, probability=1, grey=0)
    if kind in ("crop", "standard"):
        scale, shift = random_boxes(images)
    else:
        side = images.shape[-1]
        reach = round(side * SHIFT) if kind == "shift" else 0
        pixels = _uniform(images, -reach, reach + 1, 2).floor()  # whole pixels: a fraction would blur
        scale, shift = torch.ones_like(pixels), pixels * (2 / (side - 1))
    return crop(images, _mirrored(scale, flip), shift, size)

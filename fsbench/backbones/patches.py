"""The batch statistics of a 3x3 convolution's output, found without running it."""

import torch
from torch import Tensor
from torch.nn import functional as F


def output_moments(images: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of each channel of `conv2d(images, weight, padding=1)`.

    A channel is a linear function of a patch, so both follow from the patches' mean and covariance: 27 and
    27x27 numbers for colour images.
    """
    mean, covariance = patch_moments(images.to(weight.dtype))
    filters = weight.transpose(1, 2).flatten(1)  # in the patches' order: row, channel, column
    return filters @ mean, ((filters @ covariance) * filters).sum(1).clamp(min=0)


def patch_moments(images: Tensor) -> tuple[Tensor, Tensor]:
    count, channels, height, width = images.shape
    # A patch is three strips of three pixels, one above another. The strips are a third of the patches' size.
    strips = F.pad(images.contiguous(), (1, 1)).unfold(3, width, 1).transpose(2, 3)
    strips = strips.reshape(count, 3 * channels, height * width)
    first, last = strips[..., :width], strips[..., -width:]  # never a patch's bottom; never its top

    def products(upper: Tensor, lower: Tensor) -> Tensor:
        return (upper @ lower.mT).sum(0)

    same, near, far = (
        products(strips[..., : (height - rows) * width], strips[..., rows * width :]) for rows in range(3)
    )
    second = torch.cat(
        [
            torch.cat([same - products(last, last), near, far], 1),
            torch.cat([near.T, same, near], 1),
            torch.cat([far.T, near.T, same - products(first, first)], 1),
        ]
    )
    total = strips.sum((0, 2))
    pixels = count * height * width
    mean = torch.cat([total - last.sum((0, 2)), total, total - first.sum((0, 2))]) / pixels
    return mean, second / pixels - torch.outer(mean, mean)

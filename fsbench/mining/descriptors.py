"""The initial features that are mined: regional pooling and whitening."""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def rmac(maps: Tensor, levels: int = 3) -> Tensor:
    """R-MAC (Tolias et al. 2016) of square maps: the sum of the unit maxima of overlapping regions."""
    side, total = maps.shape[-1], F.normalize(maps.amax((2, 3)))
    for level in range(1, levels + 1):
        width = max(1, 2 * side // (level + 1))
        for top, left in product(np.linspace(0, side - width, level).astype(int), repeat=2):
            total += F.normalize(maps[:, :, top : top + width, left : left + width].amax((2, 3)))
    return F.normalize(total)


def principal_axes(
    features: Tensor, dimensions: int | None = None, power: float = 0
) -> tuple[Tensor, Tensor]:
    """The mean and the matrix of `(x - mean) @ matrix`, which is PCA at power 0 and whitens at power 1."""
    mean = features.mean(0)
    centred = (features - mean).double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(centred))
    variances, axes = variances.flip(0)[:dimensions], axes.flip(1)[:, :dimensions]
    floor = variances[0] * 1e-6 + 1e-30  # an axis without variance is rounding noise
    return mean, (axes * variances.clamp(min=floor) ** (-power / 2)).to(features.dtype)

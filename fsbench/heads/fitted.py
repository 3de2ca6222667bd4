"""Heads that iterate on each episode with hand-written gradients, which autograd cannot follow."""

import math
from collections.abc import Callable
from typing import NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.errors import UserError
from fsbench.heads.base import Head

_BETAS, _EPSILON = (0.9, 0.999), 1e-8  # Adam's defaults


class Fitted(Head):
    def loss(self, *episodes: Tensor) -> NoReturn:
        name = self.settings.name
        raise UserError(
            f"No gradient passes through the {name} head, so the episodic loss cannot train with it. "
            f"Train with another head, then: fsbench eval RUN --head {name}"
        )


def fit_directions(
    start: Tensor, points: Tensor, slope: Callable[[Tensor], Tensor], steps: int, lr: float
) -> Tensor:
    """Adam on a cosine classifier's weights [episodes, ways, dim], given unit `points` [episodes, n, dim].

    `slope` maps their cosines [episodes, ways, n] to the loss's gradient for those cosines.
    """
    weights, mean, square = start.clone(), torch.zeros_like(start), torch.zeros_like(start)
    scratch, columns = torch.empty_like(start), points.mT.contiguous()
    for step in range(1, steps + 1):
        inverse = torch.linalg.vector_norm(weights, dim=-1, keepdim=True).clamp_(min=1e-12).reciprocal_()
        cosines = torch.bmm(weights, columns).mul_(inverse)
        pull = slope(cosines).mul_(inverse)
        radial = (pull * cosines).sum(-1, keepdim=True).mul_(inverse)  # a weight's length changes no cosine
        gradient = torch.bmm(pull, points, out=scratch).addcmul_(weights, radial, value=-1)
        mean.lerp_(gradient, 1 - _BETAS[0])
        square.lerp_(gradient.square_(), 1 - _BETAS[1])
        correction = math.sqrt(1 - _BETAS[1] ** step)
        spread = torch.sqrt(square, out=scratch).add_(_EPSILON * correction)
        weights.addcdiv_(mean, spread, value=-lr * correction / (1 - _BETAS[0] ** step))
    return F.normalize(weights, dim=-1)

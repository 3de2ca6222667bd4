"""Manifold similarity: where a random walk that keeps returning to an anchor spends its time."""

import torch
from torch import Tensor


def diffuse(normalised: Tensor, anchors: Tensor, alpha: float, iterations: int) -> Tensor:
    """Solves (I - alpha S) f = (1 - alpha) e for each anchor's e, by conjugate gradients."""
    residual = torch.zeros(len(normalised), len(anchors), dtype=normalised.dtype, device=anchors.device)
    residual[anchors, torch.arange(len(anchors), device=anchors.device)] = 1
    solution, direction = torch.zeros_like(residual), residual.clone()
    error, solved = residual.new_ones(len(anchors)), torch.finfo(residual.dtype).eps ** 2
    for _ in range(iterations):
        # An anchor in a small component is solved early, and would go on to divide 0 by 0.
        if not (active := error > solved).any():
            break
        product = torch.addmm(direction, normalised, direction, alpha=-alpha)
        step = torch.where(active, error / torch.linalg.vecdot(direction, product, dim=0), 0)
        solution.addcmul_(direction, step)
        residual.addcmul_(product, -step)
        previous, error = error, torch.linalg.vecdot(residual, residual, dim=0)
        torch.addcmul(residual, direction, torch.where(active, error / previous, 0), out=direction)
    return (1 - alpha) * solution.T  # [anchors, n]

"""The run's optimiser and its learning-rate schedule."""

import math
from collections.abc import Iterable

import torch
from torch import nn

from fsbench.settings.run import Optimizer


def build_optimizer(
    settings: Optimizer, parameters: Iterable[nn.Parameter], fused: bool
) -> torch.optim.Optimizer:
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    shared: dict = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    shared["fused" if fused else "foreach"] = True
    if settings.name != "sgd":
        adam = torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam
        return adam(trained, betas=(settings.momentum, 0.999), **shared)
    nesterov = settings.nesterov and settings.momentum > 0
    sgd = torch.optim.SGD(trained, momentum=settings.momentum, nesterov=nesterov, **shared)
    if fused and settings.momentum:  # it would fail on a parameter whose first gradient comes late
        for parameter in trained:
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def learning_rate(settings: Optimizer, index: int, steps: int) -> float:
    factor = min(1.0, (index + 1) / max(1.0, settings.warmup * steps))
    if settings.schedule == "steps":
        factor *= settings.decay ** sum(index >= round(share * steps) for share in settings.milestones)
    elif settings.schedule == "cosine":
        factor *= (1 + math.cos(math.pi * index / steps)) / 2
    return settings.lr * factor

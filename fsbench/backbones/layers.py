"""Layers that the backbones share."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fsbench.backbones.convolution import Convolution


@contextmanager
def frozen_statistics(module: nn.Module) -> Iterator[None]:
    """Batch norm in training mode still uses batch statistics, but leaves its running ones alone."""
    norms = [norm for norm in module.modules() if isinstance(norm, _BatchNorm) and norm.track_running_stats]
    for norm in norms:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in norms:
            norm.track_running_stats = True


def convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Convolution:
    """A convolution of a residual network, initialised as in He et al. 2015."""
    layer = Convolution(inputs, outputs, size, stride)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer

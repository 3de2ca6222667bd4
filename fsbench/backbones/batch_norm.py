"""Batch norm, optionally with its ReLU, whose second derivative takes seven passes over the activations.

PyTorch's own takes several dozen, each rounded to the activations' precision.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from fsbench.backbones.autograd import eager

aten = torch.ops.aten


class BatchNorm(nn.BatchNorm2d):
    def __init__(self, channels: int, relu: bool = False) -> None:
        super().__init__(channels)
        self.relu = relu

    def forward(self, maps: Tensor) -> Tensor:
        if not (self.training and torch.is_grad_enabled() and eager()) or maps.numel() == self.num_features:
            return F.relu(super().forward(maps), inplace=True) if self.relu else super().forward(maps)
        return Normalise.apply(maps, self.weight, self.bias, self)

    def count_batch(self) -> tuple[Tensor | None, Tensor | None, float]:
        """The running mean and variance that this batch is to update, if any, and its share in them."""
        if not self.track_running_stats or self.num_batches_tracked is None:
            return None, None, 0.0
        self.num_batches_tracked.add_(1)
        share = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        return self.running_mean, self.running_var, share

    @torch.no_grad()
    def record(self, mean: Tensor, variance: Tensor, count: int) -> None:
        """Update the running statistics as a batch with these would."""
        running_mean, running_var, share = self.count_batch()
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, share)
            running_var.lerp_(variance * (count / (count - 1)), share)


class Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, layer: BatchNorm) -> Tensor:
        running_mean, running_var, share = layer.count_batch()
        output, mean, precision = torch.native_batch_norm(
            maps, weight, bias, running_mean, running_var, True, share, layer.eps
        )
        ctx.save_for_backward(maps, weight, mean, precision, output.relu_() if layer.relu else None)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        *saved, rectified = ctx.saved_tensors
        return *NormaliseBackward.apply(
            gradient, *saved, rectified if rectified is None else rectified.detach()
        ), None


class NormaliseBackward(torch.autograd.Function):
    """With z = (x - mean) * r and E the mean over a channel, the input's gradient is
    weight * r * (g - E[g] - z E[gz]), the weight's is sum(gz), and the bias's is sum(g).
    """

    @staticmethod
    def forward(
        ctx: Any, g: Tensor, x: Tensor, weight: Tensor, mean: Tensor, r: Tensor, rectified: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        g = where_positive(g, rectified)
        of_input, sum_gz, sum_g = aten.native_batch_norm_backward(
            g, x, weight, None, None, mean, r, True, 0.0, [True, True, True]
        )
        ctx.save_for_backward(g, x, weight, mean, r, rectified, sum_gz, sum_g)
        return of_input, sum_gz, sum_g

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, t: Tensor, t_weight: Tensor, t_bias: Tensor) -> tuple[Tensor | None, ...]:
        g, x, weight, mean, r, rectified, sum_gz, sum_g = ctx.saved_tensors
        count = x.numel() // len(mean)
        e_g, e_gz = sum_g / count, sum_gz / count
        e_t, e_tz = channel_means(t, x, mean, r)
        _, covariance = channel_means(t, g, e_g, torch.ones_like(r))  # of t and g
        gain = weight * r

        def combine(constant: Tensor, of_z: Tensor, *terms: tuple[Tensor, Tensor]) -> Tensor:
            # The small terms go in first: added to a rounded bfloat16 value, they would be lost.
            total = torch.batch_norm(
                x, of_z * r, constant, mean, torch.full_like(r, 0.5), False, 0.0, 0.5, False
            )
            for factor, maps in terms:
                total.addcmul_(maps, factor.to(maps.dtype)[:, None, None])
            return total

        of_g = combine(t_bias - gain * e_t, t_weight - gain * e_tz, (gain, t))
        g_factor, t_factor = r * (t_weight - gain * e_tz), -r * gain * e_gz
        residual = covariance - e_gz * e_tz
        of_x = combine(
            -g_factor * e_g - t_factor * e_t,
            -g_factor * e_gz - t_factor * e_tz - r * gain * residual,
            (g_factor, g),
            (t_factor, t),
        )
        return where_positive(of_g, rectified), of_x, count * r * residual, None, None, None


def where_positive(gradient: Tensor, rectified: Tensor | None) -> Tensor:
    return gradient if rectified is None else aten.threshold_backward(gradient, rectified, 0)


def channel_means(maps: Tensor, other: Tensor, centre: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """E[maps] and E[maps * (other - centre) * scale] in one pass, summed at the precision of `centre`."""
    _, products, sums = aten.native_batch_norm_backward(
        maps, other, scale, None, None, centre, scale, True, 0.0, [False, True, True]
    )
    count = maps.numel() // len(centre)
    return sums / count, products / count

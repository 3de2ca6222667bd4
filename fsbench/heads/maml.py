"""Finn, Abbeel and Levine, Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks, ICML 2017.

The original normalises test queries by their own statistics, which is transductive. We use the supports'.
"""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.modules.batchnorm import _BatchNorm

from fsbench.backbones.encoder import FeatureShape
from fsbench.backbones.layers import frozen_statistics
from fsbench.heads.base import support_shares
from fsbench.heads.inner_loop import InnerLoop
from fsbench.settings.trained_heads import MamlSettings


class Maml(InnerLoop):
    def __init__(self, settings: MamlSettings, shape: FeatureShape) -> None:
        super().__init__(settings, shape)
        self.shape = shape  # holds the encoder without making it a submodule

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        encoder = self.shape.encoder
        assert encoder is not None
        network = encoder if self.training else _for_testing(encoder)
        targets = support_labels * support_shares(support_labels).mT
        episodes = zip(support, targets, query, strict=True)
        return torch.stack([self.classify(network, *episode) for episode in episodes])

    def classify(self, encoder: nn.Module, support: Tensor, targets: Tensor, query: Tensor) -> Tensor:
        start = {name: weight for name, weight in encoder.named_parameters() if weight.requires_grad}

        def logits(weights: list[Tensor], images: Tensor) -> Tensor:
            features = functional_call(encoder, dict(zip(start, weights[2:], strict=True)), images)
            return F.linear(features, *weights[:2])

        second_order = self.training and not self.settings.first_order
        with torch.enable_grad(), frozen_statistics(encoder.train()):
            weights = [*self.last_layer(targets.shape[-1]), *start.values()]
            for _ in range(self.steps):
                loss = F.cross_entropy(logits(weights, support), targets, reduction="sum")
                gradients = torch.autograd.grad(
                    loss, weights, create_graph=second_order, materialize_grads=True
                )
                weights = list(torch._foreach_add(weights, gradients, alpha=-self.settings.lr))
        if not self.training:
            with torch.no_grad():
                logits(weights, support)  # leaves its statistics in the copy
            encoder.eval()
        return logits(weights, query)


def _for_testing(encoder: nn.Module) -> nn.Module:
    """A copy whose batch norm remembers only the last batch."""
    copy = deepcopy(encoder)
    for layer in copy.modules():
        if isinstance(layer, _BatchNorm):
            layer.momentum = 1.0
    return copy

"""Raghu et al., Rapid Learning or Feature Reuse?, ICLR 2020: MAML with almost no inner loop."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.heads.base import support_shares
from fsbench.heads.inner_loop import InnerLoop


class Anil(InnerLoop):
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """Each step adds multiples of the supports to the layer, so only those multiples are tracked."""
        layer = self.last_layer(support_labels.shape[-1])
        start, gram = F.linear(support, *layer), support @ support.mT + 1  # the bias is a feature of 1
        multiples = torch.zeros_like(start)  # [episodes, supports, ways]
        rates = self.settings.lr * support_shares(support_labels).mT
        for _ in range(self.steps):
            errors = torch.baddbmm(start, gram, multiples).softmax(-1) - support_labels
            multiples = multiples - rates * errors
        return query @ (layer[0] + multiples.mT @ support).mT + layer[1] + multiples.sum(1, keepdim=True)

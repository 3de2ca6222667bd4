"""Bertinetto et al., Meta-learning with Differentiable Closed-form Solvers, ICLR 2019."""

import math

import torch
from torch import Tensor, nn

from fsbench.backbones.encoder import FeatureShape
from fsbench.heads.base import Head, support_shares
from fsbench.heads.ridge import dual_ridge
from fsbench.settings.trained_heads import R2D2Settings


class R2D2(Head):
    def __init__(self, settings: R2D2Settings, shape: FeatureShape) -> None:
        super().__init__(settings, shape)
        self.log_penalty = nn.Parameter(torch.tensor(math.log(settings.penalty)))
        self.scale = nn.Parameter(torch.tensor(settings.scale))

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """The bias is a feature of 1. The paper's learned offset is left out: a softmax cancels it."""
        gram, shares = support @ support.mT + 1, support_shares(support_labels)
        multiples = dual_ridge(gram, support_labels, shares, self.log_penalty.exp()).mT
        return self.scale * (multiples @ support @ query.mT + multiples.sum(-1, keepdim=True)).mT

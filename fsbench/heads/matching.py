"""Vinyals et al., Matching Networks for One Shot Learning, NeurIPS 2016, without the LSTM context."""

import torch
from torch import Tensor, nn

from fsbench.backbones.encoder import FeatureShape
from fsbench.heads.base import Head, class_means
from fsbench.heads.geometry import cosines
from fsbench.settings.trained_heads import MatchingSettings


class Matching(Head):
    def __init__(self, settings: MatchingSettings, shape: FeatureShape) -> None:
        super().__init__(settings, shape)
        self.scale = nn.Parameter(torch.tensor(settings.scale), requires_grad=settings.learn_scale)

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """The log of each class's mean attention (Eq. 1), in float64 because a far class's underflows."""
        attention = (
            (self.scale * cosines(support, query)).double().softmax(1)
        )  # [episodes, supports, queries]
        return class_means(attention, support_labels.double()).log().mT.to(query.dtype)

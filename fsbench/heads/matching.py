"""Vinyals et al., Matching Networks for One Shot Learning, NeurIPS 2016, without the LSTM context."""

import torch
from torch import Tensor, nn

from fsbench.backbones.encoder import FeatureShape
from fsbench.heads.base import Head
from fsbench.heads.geometry import cosines
from fsbench.heads.nearest import class_maxima
from fsbench.settings.trained_heads import MatchingSettings


class Matching(Head):
    def __init__(self, settings: MatchingSettings, shape: FeatureShape) -> None:
        super().__init__(settings, shape)
        self.scale = nn.Parameter(torch.tensor(settings.scale), requires_grad=settings.learn_scale)

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """The log of each class's share of the attention (Eq. 1), up to a constant."""
        scores = self.scale * cosines(support, query)  # [episodes, supports, queries]
        peaks = class_maxima(scores.detach(), support_labels)  # so that no class's sum underflows
        sums = support_labels.mT @ (scores - support_labels @ peaks).exp()
        return (peaks + sums.log()).mT

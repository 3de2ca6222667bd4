"""Wang et al., SimpleShot: Revisiting Nearest-Neighbor Classification for Few-Shot Learning, 2019."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.backbones.encoder import FeatureShape
from fsbench.heads.base import Head, class_means
from fsbench.heads.geometry import COSINE_SCALE, closeness, cosines, lengths
from fsbench.settings.heads import SimpleShotSettings


class SimpleShot(Head):
    centre: Tensor

    def __init__(self, settings: SimpleShotSettings, shape: FeatureShape) -> None:
        super().__init__(settings, shape)
        self.register_buffer("centre", torch.zeros(shape.dimensions))

    def calibrate(self, training_features: Tensor) -> None:
        self.centre.copy_(training_features.mean(0))

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """The paper's CL2N: centred, then of unit length."""
        prototypes = class_means(F.normalize(support - self.centre, dim=-1), support_labels)
        query = query - self.centre
        if self.settings.metric == "cosine":
            return COSINE_SCALE * cosines(prototypes, query).mT
        return COSINE_SCALE / 2 * closeness(prototypes, prototypes @ query.mT / lengths(query)).mT

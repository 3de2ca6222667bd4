"""Snell, Swersky and Zemel, Prototypical Networks for Few-shot Learning, NeurIPS 2017."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsbench.backbones.encoder import FeatureShape
from fsbench.heads.base import Head, class_means
from fsbench.settings.prototypes import PrototypeSettings


class Prototypes(Head):
    def __init__(self, settings: PrototypeSettings, shape: FeatureShape) -> None:
        super().__init__(settings, shape)
        self.unit = settings.scale or (10.0 if settings.metric == "cosine" else shape.dimensions**-0.5)
        # A cosine's scale is learned as it stands. A distance's is tiny, and one step could turn its sign.
        start = self.unit if settings.metric == "cosine" else 0.0
        self.scale = nn.Parameter(torch.tensor(start), requires_grad=settings.learn_scale)

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """Scaled similarity of each query to each class mean (Luo et al. 2021, Eq. 1)."""
        if self.settings.metric == "cosine":
            prototypes = F.normalize(class_means(F.normalize(support, dim=-1), support_labels), dim=-1)
            lengths = torch.linalg.vector_norm(query, dim=-1, keepdim=True).clamp(min=1e-12)
            return self.scale * (query @ prototypes.mT) / lengths  # [episodes, queries, ways]
        prototypes = class_means(support, support_labels)  # [episodes, ways, dim]
        # Minus the squared distance, but for the query's own length, which every class shares.
        closeness = 2 * (query @ prototypes.mT) - prototypes.square().sum(-1)[:, None]
        return self.unit * self.scale.exp() * closeness

"""Ye, Hu, Zhan and Sha, Few-Shot Learning via Embedding Adaptation with Set-to-Set Functions, CVPR 2020."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsbench.backbones.encoder import FeatureShape
from fsbench.heads.base import Head, class_means
from fsbench.heads.geometry import closeness
from fsbench.settings.trained_heads import FeatSettings

ATTENTION_DROPOUT = 0.1


class Feat(Head):
    def __init__(self, settings: FeatSettings, shape: FeatureShape) -> None:
        super().__init__(settings, shape)
        width = shape.dimensions
        self.inward, self.outward = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.dropout, self.norm = nn.Dropout(settings.dropout), nn.LayerNorm(width)
        nn.init.normal_(self.inward.weight, std=width**-0.5)
        nn.init.zeros_(self.outward.weight)  # it starts from the first stage's prototypes, not from noise
        for parameter in self.parameters():
            parameter.register_hook(lambda gradient: settings.gradient_scale * gradient)

    def adapt(self, vectors: Tensor, allowed: Tensor | None = None) -> Tensor:
        """One layer of self-attention with one head."""
        queries, keys, values = self.inward(vectors).chunk(3, dim=-1)
        dropout = ATTENTION_DROPOUT if self.training else 0.0
        attended = F.scaled_dot_product_attention(queries, keys, values, allowed, dropout)
        return self.norm(vectors + self.dropout(self.outward(attended)))

    def logits(self, centres: Tensor, vectors: Tensor) -> Tensor:
        return closeness(centres, centres @ vectors.mT).mT / self.settings.temperature

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        return self.logits(self.adapt(class_means(support, support_labels)), query)

    def loss(
        self, support: Tensor, support_labels: Tensor, query: Tensor, query_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Besides the usual loss, every image must be nearest to the mean of its class, adapted as a set."""
        loss, logits = super().loss(support, support_labels, query, query_labels)
        one_hot = torch.zeros_like(logits).scatter_(-1, query_labels[..., None], 1.0)
        vectors, labels = torch.cat([support, query], 1), torch.cat([support_labels, one_hot], 1)
        centres = class_means(self.adapt(vectors, allowed=labels @ labels.mT > 0), labels)
        auxiliary = F.cross_entropy(self.logits(centres, vectors).flatten(0, 1), labels.flatten(0, 1))
        return loss + self.settings.balance * auxiliary, logits

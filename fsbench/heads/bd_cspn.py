"""Liu, Song and Qin, Prototype Rectification for Few-Shot Learning, ECCV 2020."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.heads.base import Head, class_means
from fsbench.heads.geometry import COSINE_SCALE


def rectified_prototypes(support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
    """Weighted means of each class's supports and of the queries nearest to it. All are unit vectors."""
    prototypes = F.normalize(class_means(support, support_labels), dim=-1)
    shifted = query + (support.mean(1, keepdim=True) - query.mean(1, keepdim=True))  # the cross-class bias
    cosines = prototypes @ F.normalize(shifted, dim=-1).mT
    best, classes = cosines.max(1, keepdim=True)
    of_query = torch.zeros_like(cosines).scatter(1, classes, best.exp())
    of_support = support_labels.mT * (prototypes @ support.mT).exp()
    total = of_support.sum(-1, keepdim=True) + of_query.sum(-1, keepdim=True)
    return (of_support @ support + of_query @ shifted) / total


class BdCspn(Head):
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        support, query = F.normalize(support, dim=-1), F.normalize(query, dim=-1)
        prototypes = rectified_prototypes(support, support_labels, query)
        return COSINE_SCALE * (F.normalize(prototypes, dim=-1) @ query.mT).mT

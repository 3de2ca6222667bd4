"""Liu, Song and Qin, Prototype Rectification for Few-Shot Learning, ECCV 2020."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.heads.base import Head, class_means
from fsbench.heads.geometry import COSINE_SCALE, lengths


def rectified_prototypes(support: Tensor, support_labels: Tensor, query: Tensor, to_unit: Tensor) -> Tensor:
    """Weighted means of each class's unit supports and of the unit queries nearest to it.

    The queries are first shifted onto the classes' mean. No copy of them is made for either change:
    `to_unit` [episodes, 1, queries] and the shift are applied to their products.
    """
    support = F.normalize(support, dim=-1)
    means = class_means(support, support_labels)
    prototypes = F.normalize(means, dim=-1)
    shift = means.mean(1, keepdim=True) - to_unit @ query / query.shape[1]
    probes = torch.cat([prototypes, shift], 1)
    products, along_shift = (probes @ query.mT * to_unit).split([prototypes.shape[1], 1], 1)
    shifted_lengths = (1 + 2 * along_shift + shift @ shift.mT).clamp(min=1e-6).sqrt()
    cosines = (products + prototypes @ shift.mT) / shifted_lengths
    best, classes = cosines.max(1, keepdim=True)
    of_query = torch.zeros_like(cosines).scatter(1, classes, best.exp())
    of_support = support_labels.mT * (prototypes @ support.mT).exp()
    of_shift = of_query.sum(-1, keepdim=True)
    sums = torch.baddbmm(of_shift * shift, of_support, support) + (of_query * to_unit) @ query
    return sums / (of_support.sum(-1, keepdim=True) + of_shift)


class BdCspn(Head):
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        to_unit = 1 / lengths(query)
        prototypes = rectified_prototypes(support, support_labels, query, to_unit)
        return COSINE_SCALE * (F.normalize(prototypes, dim=-1) @ query.mT * to_unit).mT

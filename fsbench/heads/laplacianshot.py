"""Ziko et al., Laplacian Regularized Few-Shot Learning, ICML 2020, on unit features."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.heads.bd_cspn import rectified_prototypes
from fsbench.heads.fitted import Fitted
from fsbench.heads.geometry import closeness


class LaplacianShot(Fitted):
    @torch.no_grad()
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        support, query = F.normalize(support, dim=-1), F.normalize(query, dim=-1)
        prototypes = rectified_prototypes(support, support_labels, query)
        logits = unary = closeness(prototypes, prototypes @ query.mT)  # [episodes, ways, queries]
        cosines = query @ query.mT
        cosines.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
        nearest = cosines.topk(min(self.settings.neighbours, query.shape[1] - 1)).indices
        links = cosines.zero_().scatter_(-1, nearest, self.settings.weight).mT
        for _ in range(self.settings.steps):
            logits = torch.baddbmm(unary, logits.softmax(1), links)
        return logits.mT

"""Ziko et al., Laplacian Regularized Few-Shot Learning, ICML 2020, on unit features."""

import torch
from torch import Tensor

from fsbench.heads.bd_cspn import rectified_prototypes
from fsbench.heads.fitted import Fitted
from fsbench.heads.geometry import closeness, lengths

_TAKEN = -4.0  # added to a cosine, it leaves it below every other


def neighbour_links(cosines: Tensor, count: int) -> Tensor:
    """Overwrites each column with 1 for the query's nearest others, ties included, and 0 for the rest.

    A few vectorised passes take a tenth of the time of `topk`.
    """
    itself, nearest = cosines.diagonal(dim1=1, dim2=2), torch.empty_like(cosines)
    itself.fill_(_TAKEN)
    for _ in range(min(count, cosines.shape[1] - 1)):
        cosines.add_(torch.ge(cosines, cosines.amax(1, keepdim=True), out=nearest), alpha=_TAKEN)
    itself.zero_()
    return cosines.lt_(_TAKEN / 2)


class LaplacianShot(Fitted):
    @torch.no_grad()
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        to_unit = 1 / lengths(query)
        prototypes = rectified_prototypes(support, support_labels, query, to_unit)
        logits = unary = closeness(prototypes, prototypes @ query.mT * to_unit)  # [episodes, ways, queries]
        links = neighbour_links((query @ query.mT).mul_(to_unit).mul_(to_unit.mT), self.settings.neighbours)
        for _ in range(self.settings.steps):
            logits = torch.baddbmm(unary, logits.softmax(1), links, alpha=self.settings.weight)
        return logits.mT

"""Hoerl and Kennard, Ridge Regression: Biased Estimation for Nonorthogonal Problems, Technometrics 1970."""

import torch
from torch import Tensor

from fsbench.heads.base import Head, support_shares
from fsbench.heads.geometry import COSINE_SCALE, centred_products


def dual_ridge(gram: Tensor, targets: Tensor, shares: Tensor, penalty: Tensor | float) -> Tensor:
    """The multiples of the supports that minimise the weighted mean error plus penalty * |weights|²."""
    system = gram + (penalty / shares[:, 0]).diag_embed()
    return torch.linalg.solve_ex(system, targets).result  # `solve` waits for a GPU


class Ridge(Head):
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """With both sides centred, the unpenalised intercept is 1 / ways."""
        (_, supports, ways), shares = support_labels.shape, support_shares(support_labels)
        gram, products = centred_products(support, shares, query)
        multiples = dual_ridge(gram, support_labels - 1 / ways, shares, self.settings.penalty / supports)
        return COSINE_SCALE * (products.mT @ multiples + 1 / ways)

"""Hoerl and Kennard, Ridge Regression: Biased Estimation for Nonorthogonal Problems, Technometrics 1970."""

import torch
from torch import Tensor

from fsbench.heads.base import Head
from fsbench.heads.geometry import COSINE_SCALE, centred_products, plus_diagonal


def dual_ridge(gram: Tensor, targets: Tensor, penalty: Tensor | float) -> Tensor:
    """The multiples of the supports that make the weights: a system as small as the support set."""
    return torch.linalg.solve_ex(plus_diagonal(gram, penalty), targets).result  # `solve` waits for a GPU


class Ridge(Head):
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """With both sides centred, the intercept is the class's share and goes unpenalised."""
        gram, products = centred_products(support, query)
        shares = support_labels.mean(1, keepdim=True)
        multiples = dual_ridge(gram, support_labels - shares, self.settings.penalty)
        return COSINE_SCALE * (products.mT @ multiples + shares)

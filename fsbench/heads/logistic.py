"""Tian et al., Rethinking Few-Shot Image Classification: A Good Embedding Is All You Need?, ECCV 2020."""

import math

import torch
from torch import Tensor

from fsbench.heads.base import support_shares
from fsbench.heads.fitted import Fitted
from fsbench.heads.geometry import centred_products

_DECAY = 10  # the error falls by about e to this power


class Logistic(Fitted):
    @torch.no_grad()
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """Minimises the summed cross-entropy plus penalty / 2 * |weights|², with a free intercept.

        The weights are multiples of the supports. A softmax's curvature is at most 1/2 (Böhning 1992), which
        gives one preconditioner for all of Nesterov's steps, and their number.
        """
        supports, shares, targets = support.shape[1], support_shares(support_labels), support_labels.mT
        gram, products = centred_products(support, shares, query)
        penalty = self.settings.penalty / supports  # against the mean
        curvature = gram * shares / 2 + torch.full_like(shares[:, 0], penalty).diag_embed()
        preconditioner = torch.linalg.inv_ex(curvature).inverse
        root = math.sqrt(1 + max(1 / penalty, supports) / 2)  # of a bound on the condition number
        # The intercept is the multiple of one more support, whose product with everything is 1.
        gram, products = (torch.cat([part, torch.ones_like(part[:, :1])], 1) for part in (gram, products))
        multiples = ahead = gram.new_zeros(len(gram), targets.shape[1], supports + 1)
        for _ in range(math.ceil(_DECAY * root)):
            errors = ((ahead @ gram).softmax(1) - targets) * shares
            of_weights = errors.add(ahead[..., :-1], alpha=penalty) @ preconditioner
            last, multiples = multiples, ahead - torch.cat([of_weights, 2 * errors.sum(-1, keepdim=True)], -1)
            ahead = last.lerp(multiples, 2 * root / (root + 1))
        return (multiples @ products).mT

"""Cosines and distances, arranged to pass over the queries as few times as possible.

Results are [episodes, classes, queries]: with the short axis in the middle, a softmax over it is vectorised.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

COSINE_SCALE = 10.0  # makes logits of scores near 0 to 1. It changes no prediction, only its confidence


def lengths(vectors: Tensor) -> Tensor:
    """[episodes, n, dim] to [episodes, 1, n], never zero."""
    return torch.linalg.vector_norm(vectors, dim=-1).clamp(min=1e-12)[:, None]


def cosines(references: Tensor, query: Tensor) -> Tensor:
    return F.normalize(references, dim=-1) @ query.mT / lengths(query)


def closeness(references: Tensor, products: Tensor) -> Tensor:
    """Minus the squared distance, but for the query's own length, which every class shares."""
    return 2 * products - references.square().sum(-1, keepdim=True)


def centred_products(support: Tensor, shares: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
    """Of unit vectors less the supports' weighted mean: supports with supports, and with queries."""
    support = F.normalize(support, dim=-1)
    centre = shares @ support
    support = support - centre
    return support @ support.mT, support @ query.mT / lengths(query) - support @ centre.mT

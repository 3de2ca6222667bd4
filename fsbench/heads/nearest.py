"""Cover and Hart, Nearest Neighbor Pattern Classification, IEEE Trans. Information Theory 1967."""

from torch import Tensor

from fsbench.heads.base import Head
from fsbench.heads.geometry import COSINE_SCALE, cosines


def class_maxima(scores: Tensor, support_labels: Tensor) -> Tensor:
    """[episodes, supports, queries] to [episodes, ways, queries]."""
    classes = support_labels.argmax(-1, keepdim=True).expand_as(scores)
    maxima = scores.new_zeros(len(scores), support_labels.shape[-1], scores.shape[-1])
    return maxima.scatter_reduce(1, classes, scores, "amax", include_self=False)


class Nearest(Head):
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        return COSINE_SCALE * class_maxima(cosines(support, query), support_labels).mT

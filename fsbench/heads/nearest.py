"""Cover and Hart, Nearest Neighbor Pattern Classification, IEEE Trans. Information Theory 1967."""

from torch import Tensor

from fsbench.heads.base import Head
from fsbench.heads.geometry import COSINE_SCALE, cosines


class Nearest(Head):
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        scores = COSINE_SCALE * cosines(support, query)  # [episodes, supports, queries]
        classes = support_labels.argmax(-1, keepdim=True).expand_as(scores)
        best = scores.new_zeros(len(scores), support_labels.shape[-1], query.shape[1])
        return best.scatter_reduce(1, classes, scores, "amax", include_self=False).mT

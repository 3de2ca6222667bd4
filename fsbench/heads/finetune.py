"""Chen et al., A Closer Look at Few-shot Classification, ICLR 2019: the test stage of Baseline++.

It starts from the class means and takes whole-batch steps, so that an episode's result is not random.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.heads.base import class_means, support_shares
from fsbench.heads.fitted import Fitted, fit_directions
from fsbench.heads.geometry import COSINE_SCALE, cosines


class Finetune(Fitted):
    @torch.no_grad()
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        settings, support, targets = self.settings, F.normalize(support, dim=-1), support_labels.mT
        gain = settings.scale * support_shares(support_labels)

        def slope(cosines: Tensor) -> Tensor:
            return ((settings.scale * cosines).softmax(1) - targets) * gain

        weights = fit_directions(
            class_means(support, support_labels), support, slope, settings.steps, settings.lr
        )
        return COSINE_SCALE * cosines(weights, query).mT

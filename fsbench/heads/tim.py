"""Boudiaf et al., Transductive Information Maximization for Few-Shot Learning, NeurIPS 2020, on cosines."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.heads.base import class_means, support_shares
from fsbench.heads.fitted import Fitted, fit_directions


class Tim(Fitted):
    @torch.no_grad()
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        settings, supports, queries = self.settings, support.shape[1], query.shape[1]
        points = F.normalize(torch.cat([support, query], 1), dim=-1)
        gain = settings.scale * settings.cross_entropy * support_shares(support_labels)

        def slope(cosines: Tensor) -> Tensor:
            """Of the supports' cross-entropy, less the mutual information of queries and labels."""
            logs = (settings.scale * cosines).log_softmax(1)
            chances = logs.exp()
            labelled, guessed = chances.split([supports, queries], -1)
            shares = guessed.mean(-1, keepdim=True).clamp_(min=1e-30)
            pull = (
                settings.marginal_entropy * shares.log() - settings.conditional_entropy * logs[..., supports:]
            )
            pull -= (pull * guessed).sum(1, keepdim=True)  # back through the softmax
            labelled.sub_(support_labels.mT).mul_(gain)
            guessed.mul_(pull).mul_(settings.scale / queries)
            return chances

        start = class_means(points[:, :supports], support_labels)
        weights = fit_directions(start, points, slope, settings.steps, settings.lr)
        return settings.scale * (weights @ points[:, supports:].mT).mT

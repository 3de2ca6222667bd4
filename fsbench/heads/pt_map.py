"""Hu et al., Leveraging the Feature Distribution in Transfer-based Few-Shot Learning, ICANN 2021."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.errors import UserError
from fsbench.heads.base import class_means, support_shares
from fsbench.heads.fitted import Fitted
from fsbench.heads.geometry import closeness

_TOLERANCE = 1e-4  # of a class's share of the queries
_ROUNDS, _SWEEPS = 200, 5  # Sinkhorn's iteration is checked after each round of so many sweeps


def power_transform(vectors: Tensor, power: float, shares: Tensor | None = None) -> Tensor:
    """Nearer to Gaussian, then centred on the set. Signs are kept: a transformer's features have both."""
    vectors = F.normalize(vectors.abs().add_(1e-6).pow_(power).copysign_(vectors), dim=-1)
    centre = vectors.mean(1, keepdim=True) if shares is None else shares @ vectors
    return F.normalize(vectors.sub_(centre), dim=-1)


def balance(chances: Tensor, boosts: Tensor) -> Tensor:
    """Sinkhorn: the factors [episodes, 1, ways] for `chances` that give each class as many queries."""
    share, columns = chances.shape[2] / chances.shape[1], chances.mT.contiguous()
    settled = torch.zeros_like(boosts[..., :1], dtype=torch.bool)
    for _ in range(_ROUNDS):
        new = boosts
        for _ in range(_SWEEPS):
            last, new = new, share / torch.bmm(torch.bmm(new, chances).reciprocal_(), columns)
        boosts = torch.where(settled, boosts, new)  # an episode stops by itself, whatever shares its batch
        settled |= (new / last - 1).abs().amax(-1, keepdim=True) < _TOLERANCE
        if settled.all():
            break
    return boosts


class PtMap(Fitted):
    @torch.no_grad()
    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        settings, ways = self.settings, support_labels.shape[-1]
        if query.shape[1] < ways:
            raise UserError(
                f"pt-map shares the images equally among the {ways} classes, and {query.shape[1]} cannot be. "
                "Give it more images, or choose another head."
            )
        support = power_transform(support, settings.power, support_shares(support_labels))
        query = power_transform(query, settings.power)
        sums, sizes = support_labels.mT @ support, support_labels.sum(1)[..., None]
        centres, boosts = class_means(support, support_labels), torch.ones_like(sizes.mT)
        for step in range(settings.steps + 1):
            logits = settings.sharpness * closeness(centres, centres @ query.mT)
            boosts = balance(logits.softmax(1), boosts)
            logits += boosts.log().mT
            if step < settings.steps:
                plan = logits.softmax(1)
                centres.lerp_(
                    torch.baddbmm(sums, plan, query) / (sizes + plan.sum(-1, keepdim=True)), settings.rate
                )
        return logits.mT

"""What every few-shot classifier is."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsbench.backbones.encoder import FeatureShape


class Head(nn.Module):
    """Classifies the queries of a batch of episodes. It may have weights, but keeps no episode state."""

    def __init__(self, settings: Any, shape: FeatureShape) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """[episodes, supports, ...], [episodes, supports, ways], [episodes, queries, ...] to logits.

        The labels are one-hot: classes may then differ in size, and no GPU is asked how many there are.
        """
        raise NotImplementedError

    def loss(
        self, support: Tensor, support_labels: Tensor, query: Tensor, query_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The training loss (Luo et al. 2021, Eq. 1) and the logits. `query_labels` are class numbers."""
        logits = self(support, support_labels, query)
        return F.cross_entropy(logits.flatten(0, 1), query_labels.flatten()), logits

    def calibrate(self, training_features: Tensor) -> None:
        """Called before scoring, if the settings declare `calibrated`."""


def class_means(support: Tensor, support_labels: Tensor) -> Tensor:
    return (support_labels / support_labels.sum(1, keepdim=True)).mT @ support  # [episodes, ways, dim]


def support_shares(support_labels: Tensor) -> Tensor:
    """Weights [episodes, 1, supports] that sum to 1, equally for each class: a class's size is no prior."""
    return (support_labels / support_labels.sum(1, keepdim=True)).mean(-1)[:, None]


def grouped_labels(episodes: int, ways: int, shots: int, like: Tensor) -> Tensor:
    """The one-hot labels of supports that come grouped by class."""
    one_hot = torch.eye(ways, dtype=like.dtype, device=like.device)
    return one_hot[:, None].expand(ways, shots, ways).flatten(0, 1).expand(episodes, -1, -1)

"""Sung et al., Learning to Compare: Relation Network for Few-Shot Learning, CVPR 2018.

As in Chen et al. 2019, a class is the mean of its maps, so that any number of shots will do.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsbench.backbones.encoder import FeatureShape
from fsbench.heads.base import Head, class_means
from fsbench.settings.trained_heads import RelationSettings


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


def _pooled(size: int) -> int:
    """The paper's maps are 19 wide. Pooling a small one to a single cell loses where the pair differs."""
    return size // 2 if size >= 4 else size


def _rest_of_block(channels: int, size: int) -> list[nn.Module]:
    pooling = nn.MaxPool2d(2 + size % 2, stride=2) if _pooled(size) < size else nn.Identity()
    return [nn.BatchNorm2d(channels), pooling, nn.ReLU()]


class Relation(Head):
    def __init__(self, settings: RelationSettings, shape: FeatureShape) -> None:
        super().__init__(settings, shape)
        (inputs, size, _), channels = shape.map, settings.channels
        # Convolving a stacked pair is convolving each of the two and adding: once an image, not once a pair.
        self.of_class, self.of_query = (_convolution(inputs, channels) for _ in range(2))
        self.of_query.weight.data = -self.of_class.weight.data  # it starts from the pair's difference
        self.compare = nn.Sequential(
            *_rest_of_block(channels, size),
            _convolution(channels, channels),
            *_rest_of_block(channels, _pooled(size)),
            nn.Flatten(),
            nn.Linear(channels * _pooled(_pooled(size)) ** 2, settings.hidden),
            nn.ReLU(),
            nn.Linear(settings.hidden, 1),
        )
        self.to(memory_format=torch.channels_last)

    def forward(self, support: Tensor, support_labels: Tensor, query: Tensor) -> Tensor:
        """The relation scores before their sigmoid."""
        classes = class_means(support.flatten(2), support_labels).unflatten(2, support.shape[2:])
        pairs = _each(self.of_query, query)[:, :, None] + _each(self.of_class, classes)[:, None]
        return self.compare(pairs.flatten(0, 2).movedim(-1, 1)).view(pairs.shape[:3])

    def loss(
        self, support: Tensor, support_labels: Tensor, query: Tensor, query_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        cross_entropy, logits = super().loss(support, support_labels, query, query_labels)
        if self.settings.loss == "cross-entropy":
            return cross_entropy, logits
        targets = torch.zeros_like(logits).scatter_(-1, query_labels[..., None], 1.0)
        return F.mse_loss(logits.sigmoid(), targets), logits


def _each(convolution: nn.Module, maps: Tensor) -> Tensor:
    """[episodes, n, channels, h, w] to [episodes, n, h, w, channels], the layout that pools fastest."""
    return convolution(maps.flatten(0, 1)).movedim(1, -1).unflatten(0, maps.shape[:2])

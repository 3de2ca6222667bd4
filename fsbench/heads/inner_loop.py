"""What MAML and ANIL share: a last layer whose start is learned."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsbench.backbones.encoder import FeatureShape
from fsbench.heads.base import Head
from fsbench.settings.trained_heads import InnerLoopSettings


class InnerLoop(Head):
    def __init__(self, settings: InnerLoopSettings, shape: FeatureShape) -> None:
        super().__init__(settings, shape)
        bound = shape.dimensions**-0.5
        self.weight = nn.Parameter(torch.empty(settings.outputs, shape.dimensions).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(settings.outputs))

    @property
    def steps(self) -> int:
        return self.settings.steps if self.training else self.settings.test_steps

    def last_layer(self, ways: int) -> tuple[Tensor, Tensor]:
        """The weight and bias, cut or padded with zeros, so that one model serves any number of classes."""
        missing = max(0, ways - len(self.bias))
        return F.pad(self.weight[:ways], (0, 0, 0, missing)), F.pad(self.bias[:ways], (0, missing))

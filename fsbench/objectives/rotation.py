"""Gidaris et al., Boosting Few-Shot Visual Learning with Self-Supervision, ICCV 2019."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsbench.backbones.wide_resnet import WideGroup
from fsbench.objectives.base import Context, Step, Term
from fsbench.settings.terms import RotationSettings


def quarter_turns(images: Tensor) -> tuple[Tensor, Tensor]:
    """Every image upright, then every image at each further turn; and the number of turns of each."""
    turned = torch.cat([images.rot90(turns, (2, 3)) for turns in range(4)])
    return turned, torch.arange(len(turned), device=images.device) // len(images)


class CosineClassifier(nn.Linear):
    def __init__(self, dimensions: int, classes: int) -> None:
        super().__init__(dimensions, classes, bias=False)
        self.scale = nn.Parameter(torch.tensor(10.0))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.linear(F.normalize(features), F.normalize(self.weight))


def _convolved(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Rotation(Term):
    def __init__(self, settings: RotationSettings, context: Context) -> None:
        super().__init__(settings, context)
        channels, height, width = context.model.encoder.map_shape
        self.blocks: nn.Module
        self.classifier: nn.Module
        if context.spec.backbone.key == "wrn28_10":
            self.blocks = nn.Sequential(WideGroup(channels, 640, stride=2), nn.AdaptiveAvgPool2d(1))
            self.classifier = CosineClassifier(640, 4)
        else:
            self.blocks = nn.Sequential(_convolved(channels, 128), _convolved(128, 256))
            self.classifier = nn.Linear(256 * height * width, 4)
        self.blocks.to(memory_format=torch.channels_last)

    def before_step(self, step: Step) -> None:
        """All four turns share one pass. Only the upright copies go on to the few-shot loss."""
        turned, self.turns = quarter_turns(step.images)
        self.maps = self.context.model.encoder.maps(turned)
        step.maps = self.maps[: len(step.images)]

    def loss(self, step: Step) -> Tensor:
        with self.context.model.encoder.autocast():
            features = self.blocks(self.maps).flatten(1)
        return F.cross_entropy(self.classifier(features.to(self.maps.dtype)), self.turns)

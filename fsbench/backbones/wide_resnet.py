"""WRN-28-10: Zagoruyko and Komodakis, BMVC 2016, in the form of Gidaris et al., ICCV 2019."""

from itertools import pairwise

from torch import Tensor, nn

from fsbench.backbones.base import Backbone, check_built_in
from fsbench.backbones.batch_norm import BatchNorm
from fsbench.backbones.layers import convolution
from fsbench.settings.backbones import WideResNetSettings

WIDTHS = (16, 160, 320, 640)
BLOCKS_PER_GROUP = 4


class WideBlock(nn.Module):
    """Two pre-activated 3x3 convolutions beside a shortcut."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = BatchNorm(inputs, relu=True), convolution(inputs, outputs, stride=stride)
        self.norm2, self.conv2 = BatchNorm(outputs, relu=True), convolution(outputs, outputs)
        reshapes = inputs != outputs or stride != 1
        self.shortcut = convolution(inputs, outputs, size=1, stride=stride) if reshapes else None

    def forward(self, maps: Tensor) -> Tensor:
        activated = self.norm1(maps)
        residual = self.conv2(self.norm2(self.conv1(activated)))
        return residual + (maps if self.shortcut is None else self.shortcut(activated))


class WideGroup(nn.Sequential):
    """Four blocks, the first of them strided, closed by batch norm and ReLU."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        later = (WideBlock(outputs, outputs, 1) for _ in range(BLOCKS_PER_GROUP - 1))
        super().__init__(WideBlock(inputs, outputs, stride), *later, BatchNorm(outputs, relu=True))


class WideResNet(Backbone):
    def __init__(self, settings: WideResNetSettings, image_size: int) -> None:
        super().__init__()
        check_built_in(settings, image_size, smallest=8)
        groups = (WideGroup(inputs, outputs, stride=2) for inputs, outputs in pairwise(WIDTHS))
        self.layers = nn.Sequential(convolution(3, WIDTHS[0]), BatchNorm(WIDTHS[0], relu=True), *groups)

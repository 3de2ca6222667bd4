"""ResNet-12: Oreshkin et al., NeurIPS 2018, at the widths of Lee et al., CVPR 2019, without DropBlock."""

from itertools import pairwise, starmap

from torch import Tensor, nn
from torch.nn import functional as F

from fsbench.backbones.base import Backbone, check_built_in
from fsbench.backbones.batch_norm import BatchNorm
from fsbench.backbones.layers import convolution
from fsbench.settings.backbones import ResNet12Settings

WIDTHS = (64, 160, 320, 640)
LEAK = 0.1


class ResidualBlock(nn.Module):
    """Three 3x3 convolutions beside a 1x1 shortcut, then 2x2 max pooling."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(convolution(width, outputs) for width in (inputs, outputs, outputs))
        self.norms = nn.ModuleList(BatchNorm(outputs) for _ in self.convs)
        self.shortcut = convolution(inputs, outputs, size=1)
        self.shortcut_norm = BatchNorm(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        residual = self.norms[0](self.convs[0](maps))
        for index in (1, 2):
            residual = self.norms[index](self.convs[index](F.leaky_relu(residual, LEAK)))
        total = residual + self.shortcut_norm(self.shortcut(maps))
        return F.leaky_relu(F.max_pool2d(total, 2), LEAK)  # the two commute, and this order is less work


class ResNet12(Backbone):
    def __init__(self, settings: ResNet12Settings, image_size: int) -> None:
        super().__init__()
        check_built_in(settings, image_size, smallest=16)
        self.layers = nn.Sequential(*starmap(ResidualBlock, pairwise((3, *WIDTHS))))

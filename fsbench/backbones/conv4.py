"""Conv-4: Vinyals et al., "Matching Networks for One Shot Learning", NeurIPS 2016."""

from torch import Tensor, nn

from fsbench.backbones.base import Backbone, check_built_in
from fsbench.backbones.batch_norm import BatchNorm
from fsbench.backbones.convolution import Convolution
from fsbench.backbones.pooling import relu_pool
from fsbench.settings.backbones import Conv4Settings


class ConvBlock(nn.Module):
    """3x3 convolution, batch norm, ReLU and 2x2 max pooling."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = Convolution(inputs, outputs)
        self.norm = BatchNorm(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return relu_pool(self.norm(self.conv(maps)))


class Conv4(Backbone):
    def __init__(self, settings: Conv4Settings, image_size: int) -> None:
        super().__init__()
        check_built_in(settings, image_size, smallest=16)
        width = settings.channels
        self.layers = nn.Sequential(*(ConvBlock(inputs, width) for inputs in (3, width, width, width)))

"""Settings of the backbones. A name that is not a key here is a timm model."""

from typing import Literal

from pydantic import PositiveInt

from fsbench.settings.base import BackboneSettings


class Conv4Settings(BackboneSettings):
    """Four blocks of convolution and pooling (Vinyals et al. 2016)."""

    key = "conv4"
    implementation = "fsbench.backbones.conv4:Conv4"

    pooling: Literal["average", "flatten", "max", "unit-average"] = "flatten"
    channels: PositiveInt = 64


class ResNet12Settings(BackboneSettings):
    """Four residual blocks of 64, 160, 320 and 640 channels (Lee et al. 2019)."""

    key = "resnet12"
    implementation = "fsbench.backbones.resnet12:ResNet12"


class WideResNetSettings(BackboneSettings):
    """WRN-28-10 with stride 2 in all three groups (Gidaris et al. 2019)."""

    key = "wrn28_10"
    implementation = "fsbench.backbones.wide_resnet:WideResNet"


class TimmSettings(BackboneSettings):
    """Any timm model, by its own name, pretrained or not."""

    key = "timm"
    implementation = "fsbench.backbones.timm_models:TimmBackbone"

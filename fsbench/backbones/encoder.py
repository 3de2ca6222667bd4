"""A backbone with its preprocessing and pooling: images in, feature vectors out."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsbench.data.batches import resize
from fsbench.settings.base import BackboneSettings


@dataclass(frozen=True)
class FeatureShape:
    """What a head is built for."""

    dimensions: int
    map: tuple[int, ...] = ()  # channels, height, width; empty for a bare feature matrix
    encoder: "Encoder | None" = None  # for a head that adapts it, as MAML does


class Encoder(nn.Module):
    """Takes images from 0 to 1, [n, 3, h, w]. Only the backbone runs in reduced precision."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: BackboneSettings, image_size: int, precision: str = "float32") -> None:
        super().__init__()
        self.image_size, self.pooling, self.precision = image_size, settings.pooling, precision
        self.backbone = settings.build(image_size).to(memory_format=torch.channels_last)
        for name in "mean", "std":
            self.register_buffer(name, torch.tensor(getattr(self.backbone, name)).view(3, 1, 1), False)
        self.projection: nn.Module = nn.Identity()
        with torch.no_grad():
            maps = self.eval().maps(torch.zeros(1, 3, image_size, image_size))
        self.map_shape, pooled = tuple(maps.shape[1:]), self.pool(maps).shape[1]
        self.dimensions = settings.dimensions or pooled
        if settings.dimensions:
            self.projection = nn.Linear(pooled, settings.dimensions)
        self.train()

    @property
    def shape(self) -> FeatureShape:
        return FeatureShape(self.dimensions, self.map_shape, self)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.mean.device.type, torch.bfloat16, enabled=self.precision == "bfloat16")

    def maps(self, images: Tensor) -> Tensor:
        images = (resize(images, self.image_size) - self.mean) / self.std
        with self.autocast():
            maps = self.backbone(images.contiguous(memory_format=torch.channels_last))
        return maps.to(images.dtype)  # [n, channels, h, w]

    def pool(self, maps: Tensor) -> Tensor:
        if self.pooling == "flatten":
            return self.projection(maps.flatten(1))
        if self.pooling == "max":
            return self.projection(maps.amax((2, 3)))
        if self.pooling == "unit-average":
            maps = F.normalize(maps, dim=1)
        return self.projection(maps.mean((2, 3)))

    def forward(self, images: Tensor) -> Tensor:
        return self.pool(self.maps(images))  # [n, dimensions]

    def encode(self, images: Tensor, kind: str) -> Tensor:
        """The input that a head declares: vectors, maps, or the images as they are."""
        return images if kind == "images" else self.maps(images) if kind == "maps" else self(images)

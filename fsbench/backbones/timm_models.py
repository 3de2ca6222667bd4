"""Any model of timm (Wightman 2019), pretrained or not."""

from typing import Any

import timm
import torch
from torch import Tensor
from torch.nn import functional as F

from fsbench.backbones.base import Backbone
from fsbench.errors import UserError, unknown
from fsbench.settings.backbones import Conv4Settings, ResNet12Settings, WideResNetSettings
from fsbench.settings.base import BackboneSettings

BUILT_IN = (Conv4Settings.key, ResNet12Settings.key, WideResNetSettings.key)


class TimmBackbone(Backbone):
    """A convolutional model gives its last map, and a transformer its pooled token as a 1x1 map."""

    def __init__(self, settings: BackboneSettings, image_size: int) -> None:
        super().__init__()
        check_name(settings)
        with torch.device("meta"):
            usual: Any = timm.create_model(settings.name, num_classes=0)
        expected = timm.data.resolve_model_data_config(usual)
        self.mean, self.std = tuple(expected["mean"]), tuple(expected["std"])
        patch = getattr(getattr(usual, "patch_embed", None), "patch_size", 1)
        self.margin = -image_size % (patch if isinstance(patch, int) else patch[0])  # completes the patches
        # timm resamples pretrained position embeddings to the size that a model is built for.
        sized = {"img_size": image_size + self.margin} if usual.pretrained_cfg.get("fixed_input_size") else {}
        try:
            self.layers = create(settings, **sized)
            self.attentions: list[Any] = [m for m in self.layers.modules() if getattr(m, "fused_attn", False)]
            with torch.no_grad():
                self.eval().feature_maps(torch.zeros(1, 3, image_size, image_size))
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise UserError(
                f"{settings.name} cannot take images of {image_size} px ({error}). "
                f"Set image_size to its usual {expected['input_size'][-1]}."
            ) from error
        self.train()

    def feature_maps(self, images: Tensor) -> Tensor:
        model: Any = self.layers
        if self.margin:
            images = F.pad(images, [self.margin // 2, (self.margin + 1) // 2] * 2)
        for layer in self.attentions:  # learned views take a second derivative, which the fused kernel lacks
            layer.fused_attn = not images.requires_grad
        features = model.forward_features(images)
        if not isinstance(features, Tensor) or features.ndim != 4:
            return model.forward_head(features, pre_logits=True)[:, :, None, None]
        channels_last = getattr(model, "output_fmt", "") == "NHWC" or features.shape[1] != model.num_features
        return features.permute(0, 3, 1, 2) if channels_last else features


def create(settings: BackboneSettings, **options: Any) -> torch.nn.Module:
    try:
        return timm.create_model(settings.name, pretrained=settings.pretrained, num_classes=0, **options)
    except OSError as error:
        raise UserError(
            f"Could not get the weights of {settings.name}: {error}\n"
            "Run once with network access, or point HF_HOME at a cache that holds them."
        ) from error


def check_name(settings: BackboneSettings) -> None:
    architecture, _, tag = settings.name.partition(".")
    if not timm.is_model(architecture):
        raise unknown("backbone", settings.name, [*BUILT_IN, *timm.list_models()])
    with_weights = timm.list_pretrained(f"{architecture}.*")
    if tag and settings.name not in with_weights:
        raise unknown("timm weights", settings.name, with_weights)
    if settings.pretrained and not timm.is_model_pretrained(architecture):
        raise UserError(f"timm has no pretrained weights for {settings.name}. Set backbone.pretrained=false.")


def fetch(settings: BackboneSettings) -> None:
    """Check the name, and download the weights now: a compute node may have no network."""
    check_name(settings)
    if settings.pretrained:
        create(settings)

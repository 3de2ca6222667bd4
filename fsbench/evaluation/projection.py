"""Features before an encoder's linear projection, which runs that train nothing else have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

import torch
from torch import Tensor, nn

from fsbench.backbones.encoder import Encoder
from fsbench.data.store import Dataset
from fsbench.evaluation.features import cached_vectors
from fsbench.model import Model


@contextmanager
def without_projection(encoder: Encoder) -> Iterator[None]:
    projection, encoder.projection = encoder.projection, nn.Identity()
    try:
        yield
    finally:
        encoder.projection = projection


@torch.no_grad()
def projected_vectors(model: Model, data: Dataset, split: str, device: torch.device) -> Tensor:
    """The same as `cached_vectors`, but one cached pass serves every projection of a backbone."""
    bare, backbone = copy(model), model.spec.backbone.model_copy(update={"dimensions": None})
    bare.spec = model.spec.model_copy(update={"backbone": backbone})
    with without_projection(model.encoder):
        pooled = cached_vectors(bare, data, split, device)
    return model.encoder.projection(pooled)

"""Each image is embedded once, and kept for the next head."""

import numpy as np
import torch
from torch import Tensor

from fsbench import tensors
from fsbench.backbones.encoder import Encoder
from fsbench.data.batches import Images
from fsbench.data.store import Dataset
from fsbench.errors import DivergedError
from fsbench.files import digest
from fsbench.model import Model
from fsbench.paths import data_root

_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**22}  # a processor is fastest on what stays in its cache


@torch.no_grad()
def embed(encoder: Encoder, images: Images, kind: str = "vectors") -> Tensor:
    """The encoder's output for every image, in evaluation mode."""
    training, rows = encoder.training, np.arange(len(images))
    batch = max(8, _BATCH_PIXELS.get(images.device.type, 2**18) // encoder.image_size**2)
    encoder.eval()
    features = None
    for start in range(0, len(images), batch):
        part = encoder.encode(images[rows[start : start + batch]], kind)
        features = part.new_empty(len(images), *part.shape[1:]) if features is None else features
        features[start : start + batch] = part
    encoder.train(training)
    assert features is not None
    if not features.sum().isfinite():
        raise DivergedError("its features are not finite")
    return features


def cached_vectors(model: Model, data: Dataset, split: str, device: torch.device) -> Tensor:
    """The feature vectors of a split, from the cache if these weights have met it before."""
    spec = model.spec
    encoder = spec.model_dump(
        mode="json", include={"backbone", "image_size", "store_size", "precision", "plugins"}
    )
    weights = tensors.fingerprint(model.encoder.state_dict())
    key = digest([encoder, spec.backbone.revision, weights, data.fingerprint, split, device.type])
    path = data_root() / "features" / f"{key}.safetensors"
    if path.exists():
        return tensors.read(path)[0]["features"].to(device)
    features = embed(model.encoder, Images(data.split(split, spec.store_size).images, device))
    tensors.write(path, {"features": features})
    return features

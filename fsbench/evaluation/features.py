"""Each image is embedded once, and kept for the next head."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from fsbench import plugins, tensors
from fsbench.backbones.encoder import Encoder
from fsbench.data.batches import Images
from fsbench.data.store import Dataset, writing
from fsbench.errors import DivergedError, UserError
from fsbench.files import digest
from fsbench.model import Model
from fsbench.paths import data_root
from fsbench.waiting import counted

_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**22}  # a processor is fastest on what stays in its cache
CALIBRATION_IMAGES = 512  # their mean is off by 0.2% of the features' variance


def batch_size(image_size: int, device: torch.device) -> int:
    return max(16, _BATCH_PIXELS.get(device.type, 2**18) // image_size**2)


@torch.no_grad()
def in_batches(encode: Callable[[Tensor], Tensor], images: Images, size: int, label: str = "") -> Tensor:
    """`encode` of every image. `size` is the side that it works at; with a `label`, a long wait shows."""
    batch, rows, features = batch_size(size, images.device), np.arange(len(images)), None
    batches: Iterable[np.ndarray] = np.split(rows, rows[batch::batch])
    for some in counted(batches, len(rows), label) if label else batches:
        part = encode(images[some])
        features = part.new_empty(len(rows), *part.shape[1:]) if features is None else features
        features[some[0] : some[-1] + 1] = part
    assert features is not None
    return features


def embed(encoder: Encoder, images: Images, kind: str = "vectors", label: str = "") -> Tensor:
    """The encoder's output for every image, in evaluation mode."""
    training = encoder.training
    encoder.eval()
    features = in_batches(lambda batch: encoder.encode(batch, kind), images, encoder.image_size, label)
    encoder.train(training)
    if not features.sum().isfinite():
        raise DivergedError("its features are not finite")
    return features


def spread(images: np.ndarray, most: int | None) -> np.ndarray:
    """At most that many rows, evenly spaced, so that each class has its share."""
    return images if most is None or len(images) <= most else images[np.arange(most) * len(images) // most]


def cached_vectors(
    model: Model, data: Dataset, split: str, device: torch.device, most: int | None = None
) -> Tensor:
    """The feature vectors of a split, from the cache if these weights have met it before."""
    spec = model.spec
    encoder = spec.model_dump(
        mode="json", include={"backbone", "image_size", "store_size", "precision"}, exclude_defaults=True
    )
    code = [spec.backbone.revision, plugins.source_of(spec.backbone)]
    weights = tensors.fingerprint(model.encoder.state_dict())
    key = digest([encoder, code, weights, data.fingerprint, split, most, device.type])
    path = data_root() / "features" / f"{key}.safetensors"

    def cached() -> Tensor | None:
        with suppress(UserError):  # absent or damaged
            return tensors.read(path)[0]["features"].to(device)
        return None

    if (features := cached()) is not None:  # without the lock, which a read-only folder cannot give
        return features
    with writing(path.with_suffix(".lock")):  # jobs that try several heads at once share one embedding
        if (features := cached()) is not None:
            return features
        images = Images(spread(data.split(split, spec.store_size).images, most), device)
        features = embed(model.encoder, images, label=f"Embedding {data.name} {split}")
        tensors.write(path, {"features": features})
    return features


def calibration_features(model: Model, data: Dataset, device: torch.device, kind: str = "vectors") -> Tensor:
    """What a calibrated head is given: the training split, or a sample of it if nothing was trained on it."""
    if not data.counts("train"):
        raise UserError(
            f"This head centres on the training classes, and {data.name} has none. Use another head."
        )
    most = None if model.spec.train.steps else CALIBRATION_IMAGES
    if kind == "vectors":
        return cached_vectors(model, data, "train", device, most)
    images = spread(data.split("train", model.spec.store_size).images, most)
    return embed(model.encoder, Images(images, device), kind)

"""The training images in an order that tells nothing of their classes, and the features that are mined."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsbench import records, tensors
from fsbench.backbones.encoder import Encoder
from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.errors import DivergedError, UserError
from fsbench.evaluation.features import in_batches
from fsbench.evaluation.projection import without_projection
from fsbench.files import digest
from fsbench.mining.descriptors import principal_axes, rmac
from fsbench.model import load_model
from fsbench.objectives.base import Context
from fsbench.paths import data_root
from fsbench.settings.backbones import TimmSettings
from fsbench.settings.mining import Features


class Reordered(Images):
    def __init__(self, images: Images, order: np.ndarray) -> None:
        vars(self).update(vars(images))
        self.order = order

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        return super().__getitem__(self.order[rows])


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    training = module.training
    module.eval()
    yield
    module.train(training)


class TrainingFeatures:
    """Rows here are positions in `order`: a store is sorted by class, and no weight may depend on that."""

    def __init__(self, settings: Features, context: Context, frozen: bool) -> None:
        """`frozen`: the backbone never changes, so one pass over the images is enough."""
        self.settings, self.context, self.frozen = settings, context, frozen
        hashes = [hashlib.sha256(image).hexdigest() for image in context.split.images]
        self.order, self.contents = np.argsort(hashes), digest(sorted(hashes))
        self._pooled: Tensor | None = None

    def pooled(self) -> Tensor:
        """The input of the model's projection."""
        if self._pooled is None:
            self._pooled, _ = self._features(self.context.model.encoder, self.context.spec.store_size, False)
        return self._pooled

    def embedding(self) -> Tensor:
        with torch.no_grad():
            return F.normalize(self.context.model.encoder.projection(self.pooled()))

    def stepped(self) -> None:
        if not self.frozen:
            self._pooled = None

    def descriptors(self) -> Tensor:
        """What is mined."""
        total = F.normalize(torch.stack([self._describe(*source) for source in self._sources()]).sum(0))
        # Whitened on as many axes as there are images, all images would be equally far apart.
        mean, axes = principal_axes(total, max(2, len(total) // 4), self.settings.whitening)
        return F.normalize((total - mean) @ axes)

    def _sources(self) -> Iterator[tuple[Encoder, int]]:
        """Each encoder to mine, with the size that its images are stored at."""
        settings, spec = self.settings, self.context.spec
        if settings.run:
            model = load_model(records.find_run(settings.run))
            yield model.encoder, model.spec.store_size
        elif settings.backbone or settings.sizes:
            backbone = TimmSettings(name=settings.backbone or spec.backbone.name, pretrained=True)
            for size in settings.sizes or [spec.image_size]:
                yield Encoder(backbone, size, spec.precision), max(settings.sizes or [spec.store_size])
        else:
            yield self.context.model.encoder, spec.store_size

    @torch.no_grad()
    def _describe(self, encoder: Encoder, store_size: int) -> Tensor:
        kind = self.settings.descriptor
        pooled, regional = self._features(encoder.to(self.context.device), store_size, kind == "rmac")
        if encoder is self.context.model.encoder:
            self._pooled = pooled
        return (
            regional
            if kind == "rmac"
            else F.normalize(pooled if kind == "pooled" else encoder.projection(pooled))
        )

    def _features(self, encoder: Encoder, store_size: int, regional: bool) -> tuple[Tensor, Tensor]:
        """Pooled features and, if `regional`, R-MAC. A frozen backbone's are cached for the next run."""
        if not (self.frozen and encoder is self.context.model.encoder):
            return self._pass(encoder, store_size, regional)
        spec, device = self.context.spec, self.context.device
        settings = spec.model_dump(
            mode="json", include={"backbone", "image_size", "precision", "plugins", "revisions"}
        )
        key = digest(
            [settings, tensors.fingerprint(encoder.backbone.state_dict()), self.contents, device.type]
        )
        path = data_root() / "features" / f"{key}.safetensors"
        with suppress(UserError):  # absent or damaged
            kept, _ = tensors.read(path)
            return kept["pooled"].to(device), kept["rmac"].to(device)
        pooled, regions = self._pass(encoder, store_size, True)
        tensors.write(path, {"pooled": pooled, "rmac": regions})
        return pooled, regions

    def _pass(self, encoder: Encoder, store_size: int, regional: bool) -> tuple[Tensor, Tensor]:
        spec, images = self.context.spec, self.context.images
        if store_size != spec.store_size:
            split = store.load(spec.dataset, spec.fingerprint).split("train", store_size)
            images = Images(split.images, self.context.device)

        def encode(batch: Tensor) -> Tensor:
            maps = encoder.maps(batch)
            return torch.cat([encoder.pool(maps), rmac(maps)], 1) if regional else encoder.pool(maps)

        label = "Embedding the training images" if regional else ""
        with evaluating(encoder), without_projection(encoder):
            both = in_batches(encode, Reordered(images, self.order), encoder.image_size, label)
        if not both.sum().isfinite():
            raise DivergedError("its features are not finite")
        width = both.shape[1] - regional * encoder.map_shape[0]
        return both[:, :width].contiguous(), both[:, width:].contiguous()

"""Classifies a user's images from a few examples of each class."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench import hardware, pictures
from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.devices import use_device
from fsbench.errors import UserError
from fsbench.evaluation.features import batch_size, calibration_features, embed
from fsbench.subject import Subject
from fsbench.waiting import counted

MOST_TRANSDUCTIVE = 5_000  # images that a transductive head, which compares every pair, may see at once
_GROUP_VALUES = 2**22  # features that go to the head together: one that fits weights does so for each group
_MOST_IN_GROUP = 1024

Skip = Callable[[UserError], None]


class Prediction(NamedTuple):
    image: Path
    scores: dict[str, float]  # the best class first


def _refuse(error: UserError) -> None:
    raise error


class Classifier:
    """One episode whose queries are streamed: memory holds the examples, and one group of other images."""

    def __init__(self, subject: Subject, examples: Mapping[str, Sequence[Path]]) -> None:
        self.subject, self.classes = subject, list(examples)
        self.device = use_device(subject.runtime.device)
        model, head = subject.load()
        self.encoder, self.head = model.to(self.device).encoder, head.to(self.device)
        if hardware.best_precision(self.device.type == "cuda") == "float32":
            self.encoder.precision = "float32"  # emulated bfloat16 is many times slower, and no better

        files = [path for paths in examples.values() for path in paths]
        self.support = torch.cat([part for _, part in self._embedded(files, _refuse, "Reading the examples")])
        labels = torch.tensor([label for label, paths in enumerate(examples.values()) for _ in paths])
        self.labels = F.one_hot(labels).to(self.support)
        if subject.head.calibrated and subject.run:
            data = store.load(subject.spec.dataset, subject.spec.fingerprint)
            head.calibrate(calibration_features(model, data, self.device, subject.head.input))
        elif subject.head.calibrated:  # a bare backbone has no training classes
            head.calibrate(self.support)

    def predict(
        self, files: Sequence[Path], top: int | None = None, skip: Skip = _refuse, label: str = "Classifying"
    ) -> Iterator[Prediction]:
        """The `top` classes of each file, in order. `skip` is told of those that cannot be read."""
        head = self.subject.head
        if head.transductive and len(files) > MOST_TRANSDUCTIVE:
            raise UserError(
                f"{head.name} is transductive and takes at most {MOST_TRANSDUCTIVE:,} images at once, not "
                f"{len(files):,}. Give fewer, or use an inductive head such as logistic."
            )
        values = self.support[0].numel() * (len(self.classes) if head.input == "maps" else 1)
        group = len(files) if head.transductive else min(_MOST_IN_GROUP, max(1, _GROUP_VALUES // values))
        return (
            prediction
            for paths, features in _regrouped(self._embedded(files, skip, label), group)
            for prediction in self._classify(paths, features, top)
        )

    @torch.no_grad()
    def _classify(self, paths: list[Path], query: Tensor, top: int | None) -> list[Prediction]:
        scores = self.head(self.support[None], self.labels[None], query[None])[0].float().softmax(-1)
        if not scores.isfinite().all():
            raise UserError(f"The {self.subject.head.name} head gives no finite scores here. Try another.")
        best, labels = (each[:, :top].tolist() for each in scores.sort(descending=True, stable=True))
        return [
            Prediction(path, {self.classes[label]: score for label, score in zip(*ranked, strict=True)})
            for path, *ranked in zip(paths, labels, best, strict=True)
        ]

    def _embedded(self, files: Sequence[Path], skip: Skip, label: str) -> Iterator[tuple[list[Path], Tensor]]:
        subject = self.subject
        size = batch_size(self.encoder.image_size, torch.device("cpu"))  # decoding sets the pace on a GPU
        batches = pictures.decoded(files, subject.side, subject.invert, size)
        for batch in counted(batches, len(files), label) if label else batches:
            paths, pixels = [], []
            for path, outcome in batch:
                if isinstance(outcome, UserError):
                    skip(outcome)
                else:
                    paths.append(path)
                    pixels.append(outcome)
            if paths:
                yield paths, embed(self.encoder, Images(np.stack(pixels), self.device), subject.head.input)


def _regrouped(
    batches: Iterable[tuple[list[Path], Tensor]], size: int
) -> Iterator[tuple[list[Path], Tensor]]:
    """The same rows in groups of `size`, and a last one of the rest."""
    paths: list[Path] = []
    parts: list[Tensor] = []
    for more_paths, more in batches:
        paths, parts = paths + more_paths, [*parts, more]
        while len(paths) >= size:
            features = torch.cat(parts)
            yield paths[:size], features[:size]
            paths, parts = paths[size:], [features[size:]]
    if paths:
        yield paths, torch.cat(parts)

"""Scores a model or a feature matrix from outside fsbench on the benchmark's own episodes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fsbench import evaluator, tensors
from fsbench.backbones.encoder import FeatureShape
from fsbench.data.batches import Images, resize
from fsbench.data.prepare import find
from fsbench.data.store import Dataset
from fsbench.errors import UserError
from fsbench.evaluation.features import CALIBRATION_IMAGES, in_batches, spread
from fsbench.evaluation.protocol import Test
from fsbench.evaluation.scoring import add_retrieval, add_scores
from fsbench.model import seeded
from fsbench.overrides import stack
from fsbench.records import Record
from fsbench.settings.base import BackboneSettings
from fsbench.subject import PRETRAINED_SIZE, usual_size

Matrix = np.ndarray | Tensor


def evaluate(
    model: nn.Module | Matrix,
    dataset: str | Path | Dataset,
    *,
    name: str | None = None,
    training_features: Matrix | None = None,
    settings: Mapping[str, Any] | None = None,
    plugin_files: Iterable[str | Path] = (),
    force: bool = False,
) -> Record:
    """The record is named by the features themselves, since nothing else tells what a module computes."""
    data = dataset if isinstance(dataset, Dataset) else find(dataset)
    size = PRETRAINED_SIZE if hasattr(model, "pretrained_cfg") else usual_size(data)
    settings = stack([{"image_size": size, "precision": "float32"}, settings or {}])
    if "backbone" in settings or "store_size" in settings or settings["precision"] != "float32":
        raise UserError("Your own model runs as it is: backbone, store_size and precision cannot be set.")
    # Planned as for any untrained backbone; the user's model takes its place below.
    planned = evaluator.plan(backbone="conv4", dataset=data, settings=settings, plugin_files=plugin_files)
    subject, test = planned.subject, planned.test
    assert isinstance(test, Test)
    split, pca = test.protocol.split, test.protocol.pca
    if subject.head.input != "vectors":
        raise UserError(f"The {subject.head.name} head takes {subject.head.input}, not feature vectors.")

    if isinstance(model, nn.Module):
        features = _embed(model, data, split, subject.spec.image_size)
        if (subject.head.calibrated or pca) and training_features is None:
            most = None if pca else CALIBRATION_IMAGES
            training_features = _embed(model, data, "train", subject.spec.image_size, most)
    else:
        features = _matrix(model, "The features")
    if len(features) != (rows := sum(data.counts(split).values())):
        raise UserError(
            f"There are {len(features):,} rows of features, and {data.name} {split} has {rows:,} images. "
            f"Give one for each of fsbench.images({data.name!r}, {split!r}), in that order."
        )
    inputs = {"features": features}
    if subject.head.calibrated or pca:
        if training_features is None:
            fitted = "test.pca" if pca else subject.head.name
            raise UserError(f"{fitted} is fitted on the training split: pass its training_features too.")
        inputs["training"] = _matrix(training_features, "training_features")
        if inputs["training"].shape[1] != features.shape[1]:
            raise UserError(f"training_features must have {features.shape[1]} columns, as the features do.")

    def score(record: Record, device: torch.device) -> None:
        with seeded(subject.spec.seed):
            head = subject.head.build(FeatureShape(features.shape[1])).to(device).eval()
        there = {key: matrix.to(device) for key, matrix in inputs.items()}
        if subject.head.calibrated:
            head.calibrate(there["training"])
        add_scores(record, head, there["features"], test)
        add_retrieval(record, there["features"], test, there.get("training"))

    # Nothing says what it was trained on, so tables flag it as they flag outside pretraining.
    name = name or (type(model).__name__ if isinstance(model, nn.Module) else "features")
    identity = {"method": "external", "preset": "external"}
    spec = subject.spec.model_copy(
        update=identity | {"backbone": BackboneSettings(name=name, pretrained=True)}
    )
    evaluation = replace(planned, subject=replace(subject, spec=spec), features=tensors.fingerprint(inputs))
    return evaluation.complete(score, force)


def _matrix(values: Matrix, what: str) -> Tensor:
    if not isinstance(values, Tensor) and np.asarray(values).dtype.kind not in "biuf":
        raise UserError(f"{what} must be a matrix of numbers, not a {type(values).__name__} like this.")
    matrix = values.detach() if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float32))
    if matrix.ndim != 2 or not matrix.numel():
        raise UserError(f"{what} must be [images, dimensions], not {list(matrix.shape)}.")
    if not (matrix := matrix.float()).isfinite().all():
        raise UserError(f"{what} hold NaN or infinity, first in row {(~matrix.isfinite()).nonzero()[0, 0]}.")
    return matrix


def _embed(module: nn.Module, data: Dataset, split: str, size: int, most: int | None = None) -> Tensor:
    """The module works where it is, and is left as it was."""
    weights = (each for each in chain(module.parameters(), module.buffers()) if each.is_floating_point())
    like = next(weights, torch.empty(0))
    timm = getattr(module, "pretrained_cfg", {"mean": (0.0,), "std": (1.0,)})
    mean, std = (torch.tensor(timm[key], device=like.device).view(-1, 1, 1) for key in ("mean", "std"))

    def encode(images: Tensor) -> Tensor:
        output = module(((resize(images, size) - mean) / std).to(like.dtype))
        if not isinstance(output, Tensor):
            raise UserError(f"The module must return a tensor of features, not a {type(output).__name__}.")
        if len(output) != len(images) or output.ndim < 2 or output.shape[2:].numel() > 1:
            raise UserError(
                f"The module must return [images, dimensions], not {list(output.shape)} for {len(images)} "
                "images. Pool or flatten its output."
            )
        return output.flatten(1)

    if not data.counts(split):
        raise UserError(f"{data.name} has no {split} classes.")
    images = Images(spread(data.split(split, size).images, most), like.device)
    with _evaluating(module):
        return _matrix(in_batches(encode, images, size, f"Embedding {data.name} {split}"), "The features")


@contextmanager
def _evaluating(module: nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training

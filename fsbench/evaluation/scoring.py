"""Puts a model through a test: embeds the split, and adds the scores to a record."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.data.episodes import Sampler
from fsbench.errors import UserError
from fsbench.evaluation.episodic import count_correct, run_episodes, summarise
from fsbench.evaluation.features import calibration_features, embed
from fsbench.evaluation.projection import projected_vectors
from fsbench.evaluation.protocol import Test
from fsbench.evaluation.retrieval import class_retrieval
from fsbench.heads.base import Head
from fsbench.mining.descriptors import principal_axes
from fsbench.model import Model
from fsbench.records import Record, Score


def score_model(record: Record, model: Model, head: Head, test: Test, device: torch.device) -> None:
    """Add to the record what it lacks of the test."""
    spec, kind, data, split = model.spec, head.settings.input, test.data, test.protocol.split
    model.to(device).eval()
    head.to(device).eval()

    if test.missing_shots(record):
        if head.settings.calibrated:
            head.calibrate(
                calibration_features(model, store.load(spec.dataset, spec.fingerprint), device, kind)
            )
        if kind == "vectors":
            features = projected_vectors(model, data, split, device)
        else:
            features = embed(
                model.encoder, Images(data.split(split, spec.store_size).images, device), kind, "Embedding"
            )
        add_scores(record, head, features, test)
    if test.misses_retrieval(record):
        training = projected_vectors(model, data, "train", device) if test.protocol.pca else None
        add_retrieval(record, projected_vectors(model, data, split, device), test, training)


def add_retrieval(record: Record, features: Tensor, test: Test, training: Tensor | None = None) -> None:
    """`features` has a row for each image of the split. PCA needs those of the `training` split too."""
    if not test.misses_retrieval(record):
        return
    data, pca, rows = test.data, test.protocol.pca, np.flatnonzero(np.isin(test.labels, test.classes))
    features = features[rows]
    if pca:
        if training is None:
            raise UserError("test.pca needs the features of the training split. Reduce yours before scoring.")
        if pca > features.shape[1]:
            raise UserError(f"test.pca ({pca}) is more than the features' {features.shape[1]} dimensions.")
        mean, axes = principal_axes(training, pca)
        features = (features - mean) @ axes
    entry: dict[str, Any] = {
        "dataset": data.name,
        "fingerprint": data.fingerprint,
        "benchmark": data.benchmark,
    }
    entry |= {"split": test.protocol.split, "excluded": test.excluded, "retrieval_id": test.retrieval_id}
    entry |= {"kind": "classes", "images": len(rows), "dimensions": features.shape[1], "pca": pca}
    record.retrieval = [*record.retrieval, entry | class_retrieval(features, test.labels[rows])]


def add_scores(record: Record, head: Head, features: Tensor, test: Test) -> None:
    """`features` has a row for each image of the split."""
    data, protocol = test.data, test.protocol
    ways, queries = protocol.ways, protocol.queries
    sampler = Sampler(test.labels, protocol.episode_seed, test.classes)
    for shots in test.missing_shots(record):
        task = protocol.model_dump(include={"ways", "queries", "episodes", "imbalance"}) | {"shots": shots}
        correct = run_episodes(head, features, sampler, **task)
        tasks = sampler.disjoint(ways, shots, queries, protocol.episodes)
        disjoint = count_correct(head, features, tasks) if len(tasks) > 1 and not protocol.imbalance else None
        result: dict[str, Any] = task | summarise(correct, ways * queries)
        score = Score(
            dataset=data.name,
            fingerprint=data.fingerprint,
            benchmark=data.benchmark,
            split=protocol.split,
            excluded=test.excluded,
            head=head.settings.name,
            head_settings=head.settings.model_dump(mode="json", exclude={"name"}),
            transductive=head.settings.transductive,
            episode_seed=protocol.episode_seed,
            episodes_id=test.episodes_id(shots),
            disjoint=None if disjoint is None else summarise(disjoint, ways * queries),  # type: ignore[arg-type]
            **result,
        )
        record.add_score(score, correct, disjoint)

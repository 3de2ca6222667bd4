"""Puts a model through a test: embeds the split, and adds the scores to a record."""

import torch
from torch import Tensor

from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.data.episodes import Sampler
from fsbench.data.store import Dataset
from fsbench.evaluation.episodic import count_correct, run_episodes, summarise
from fsbench.evaluation.features import cached_vectors, embed
from fsbench.evaluation.protocol import Test
from fsbench.heads.base import Head
from fsbench.model import Model
from fsbench.records import Record, Score


def score_model(record: Record, model: Model, head: Head, test: Test, device: torch.device) -> None:
    """Add to the record what it lacks of the test."""
    spec, kind = model.spec, head.settings.input
    model.to(device).eval()
    head.to(device).eval()

    def features(data: Dataset, split: str) -> Tensor:
        if kind == "vectors":
            return cached_vectors(model, data, split, device)
        return embed(model.encoder, Images(data.split(split, spec.store_size).images, device), kind)

    if test.missing_shots(record):
        if head.settings.calibrated:
            head.calibrate(features(store.load(spec.dataset, spec.fingerprint), "train"))
        add_scores(record, head, features(test.data, test.protocol.split), test)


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
            **task | summarise(correct, ways * queries),
        )
        record.add_score(score, correct, disjoint)

"""Scores a head on episodes of features."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fsbench.data.batches import to_device
from fsbench.data.episodes import Episodes, Sampler
from fsbench.errors import DivergedError
from fsbench.evaluation.intervals import mean_and_ci95
from fsbench.heads.base import Head, grouped_labels

_BATCH_VALUES = {"cpu": 2**20, "cuda": 2**26}  # a processor is fastest on what stays in its cache
_SAMPLED_ROWS = 2**21  # at once, so that memory does not grow with the number of episodes


def logits_in_batches(head: Head, features: Tensor, episodes: Episodes) -> Iterator[Tensor]:
    support, query = (to_device(rows, features.device) for rows in (episodes.support, episodes.query))
    values = (support.shape[1] + query.shape[1]) * features[0].numel()
    batch = max(1, _BATCH_VALUES.get(features.device.type, 2**20) // values)
    labels = grouped_labels(batch, episodes.ways, support.shape[1] // episodes.ways, features)
    for support_rows, query_rows in zip(support.split(batch), query.split(batch), strict=True):
        yield head(_take(features, support_rows), labels[: len(support_rows)], _take(features, query_rows))


def _take(features: Tensor, rows: Tensor) -> Tensor:
    return features.index_select(0, rows.flatten()).unflatten(0, rows.shape)


@torch.no_grad()
def count_correct(head: Head, features: Tensor, episodes: Episodes) -> np.ndarray:
    """The right answers in each episode. A head that fits weights turns gradients on again by itself."""
    training = head.training
    best = [logits.max(-1) for logits in logits_in_batches(head.eval(), features, episodes)]
    scores, answers = (torch.cat(parts) for parts in zip(*best, strict=True))
    head.train(training)
    if not scores.isfinite().all():
        raise DivergedError("its head's scores are not finite")
    return (answers.cpu().numpy() == episodes.query_labels).sum(1).astype(np.uint32)


def run_episodes(
    head: Head,
    features: Tensor,
    sampler: Sampler,
    *,
    ways: int,
    shots: int,
    queries: int,
    episodes: int,
    imbalance: float | None = None,
) -> np.ndarray:
    """`count_correct` on the sampler's first `episodes`."""
    block = max(1, _SAMPLED_ROWS // (ways * (shots + queries * (ways if imbalance else 1))))
    blocks = (range(episodes)[start : start + block] for start in range(0, episodes, block))
    sampled = (sampler.sample(indices, ways, shots, queries, imbalance) for indices in blocks)
    return np.concatenate([count_correct(head, features, part) for part in sampled])


def summarise(correct: np.ndarray, queries: int) -> dict[str, float]:
    """In percent, from the right answers among each episode's `queries`."""
    accuracy, ci95 = mean_and_ci95(correct * (100 / queries))
    return {"episodes": len(correct), "accuracy": round(accuracy, 4), "ci95": round(ci95, 4)}

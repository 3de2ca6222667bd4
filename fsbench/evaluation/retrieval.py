"""Retrieval of images of the same class: Recall@K, NMI and mAP (Song et al., CVPR 2016)."""

from collections.abc import Iterator

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from fsbench.evaluation.intervals import mean_and_ci95

RECALL_AT = (1, 2, 4, 8)
_BATCH_VALUES = 2**23


def class_retrieval(features: Tensor, labels: np.ndarray) -> dict[str, float]:
    """In percent. Each image that has a classmate is a query against all the others, by cosine."""
    features, labels = F.normalize(features.float()), np.unique(labels, return_inverse=True)[1]
    queries = np.flatnonzero(np.bincount(labels)[labels] > 1)
    batches = np.array_split(queries, min(len(queries), len(queries) * len(labels) // _BATCH_VALUES + 1))
    misses, precisions = np.array([row for batch in batches for row in _rank(features, labels, batch)]).T
    metrics = {f"recall@{k}": (misses < k).mean() for k in RECALL_AT}
    metrics |= {"nmi": _clustering(features, labels), "map": precisions.mean()}
    metrics["ci95"] = _interval_over_classes(misses < 1, labels[queries])
    return {"queries": len(queries)} | {name: round(100 * float(value), 4) for name, value in metrics.items()}


def _rank(features: Tensor, labels: np.ndarray, queries: np.ndarray) -> Iterator[tuple[int, float]]:
    """For each query, the wrong images ahead of its first right one, and its average precision.

    A tie counts against the query: rows are sorted by class, so their order must decide nothing.
    """
    similarities = (features[queries] @ features.T).cpu().numpy()
    similarities[np.arange(len(queries)), queries] = -np.inf
    for query, row in zip(queries, similarities, strict=True):
        right = np.sort(row[labels == labels[query]])[1:]  # without the query itself
        found = len(right) - right.searchsorted(right)
        retrieved = len(row) - np.sort(row).searchsorted(right)  # sorting values is far quicker than ranking
        yield retrieved[-1] - found[-1], (found / retrieved).mean()


def _clustering(features: Tensor, labels: np.ndarray) -> float:
    from sklearn.cluster import KMeans
    from sklearn.metrics import normalized_mutual_info_score

    clusters = KMeans(labels.max() + 1, n_init=3, random_state=0).fit_predict(features.cpu().numpy())
    return normalized_mutual_info_score(labels, clusters)


def _interval_over_classes(hits: np.ndarray, labels: np.ndarray) -> float:
    """Classmates succeed and fail together, so it is classes that count as independent."""
    sizes = np.bincount(labels)
    excess = np.bincount(labels, hits - hits.mean())[sizes > 0]
    return mean_and_ci95(excess / sizes[sizes > 0].mean())[1]

"""Each anchor's hard positives and hard negatives: Eq. 5 and 6 of Iscen et al. 2018."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.errors import UserError
from fsbench.mining.diffusion import diffuse
from fsbench.mining.graph import Graph, nearest
from fsbench.settings.mining import Miner
from fsbench.spec import parse

EMPTY = -1  # pads a pool
_BATCH = 64  # anchors diffused at once


@dataclass(frozen=True)
class Pools:
    """Rows of the feature matrix. Each pool starts with its members and is padded with -1."""

    anchors: Tensor  # [anchors]
    positives: Tensor  # [anchors, positive_k], by falling manifold similarity
    similarities: Tensor  # [anchors, positive_k]: each positive's manifold similarity to its anchor
    negatives: Tensor  # [anchors, negatives_kept], by falling cosine

    @property
    def usable(self) -> Tensor:
        """Which anchors have both a positive and a negative."""
        return (self.positives[:, 0] != EMPTY) & (self.negatives[:, 0] != EMPTY)


def mine(features: Any, **settings: Any) -> Pools:
    """Mine the rows of an array or tensor [n, dimensions], on its device. `settings` are those of `Miner`."""
    miner, features = parse(Miner, settings), unit_rows(features)
    count = len(features)
    graph_k = min(miner.graph_k, count - 1)
    # Two sets that each hold nearly everything have no difference.
    positive_k, negative_k = (min(k, count // 2) for k in (miner.positive_k, miner.negative_k))
    graph = Graph.reciprocal(*nearest(features, graph_k))
    normalised = graph.normalised()
    everyone = torch.arange(count, device=features.device)
    anchors = everyone if miner.anchors == "all" else graph.modes()[: miner.anchors]

    positives = anchors.new_full((len(anchors), miner.positive_k), EMPTY)
    similarities = features.new_zeros(positives.shape)
    negatives = anchors.new_full((len(anchors), miner.negatives_kept), EMPTY)
    for start in range(0, len(anchors), _BATCH):
        batch = anchors[part := slice(start, start + _BATCH)]
        diffused = diffuse(normalised, batch, miner.alpha, miner.iterations)
        scores, manifold = _best_others(diffused, batch, max(positive_k, negative_k))
        manifold[scores <= 0] = EMPTY  # no walk gets there
        _, euclidean = _best_others(features[batch] @ features.T, batch, max(positive_k, negative_k))

        easy = positive_k if miner.easy_k is None else min(miner.easy_k, positive_k)
        rows, order = _difference(manifold[:, :positive_k], euclidean[:, :easy], count)
        positives[part, :positive_k] = rows
        similarities[part, :positive_k] = scores.gather(1, order) * (rows != EMPTY)
        rows, _ = _difference(euclidean[:, :negative_k], manifold[:, :negative_k], count)
        negatives[part, :negative_k] = rows[:, : miner.negatives_kept]
    return Pools(anchors, positives, similarities, negatives)


def unit_rows(features: Any) -> Tensor:
    """Checked and normalised. Only float64 keeps its precision: all else becomes float32."""
    features = features.detach() if isinstance(features, Tensor) else torch.from_numpy(np.array(features))
    if features.ndim != 2 or len(features) < 2 or not features.shape[1]:
        raise UserError(
            f"Mining needs a matrix with a row for each of 2 or more items, not {[*features.shape]}."
        )
    if not (finite := features.isfinite().all(1)).all():
        raise UserError(f"Row {int(finite.int().argmin())} of the features holds NaN or infinity.")
    features = features if features.dtype == torch.float64 else features.float()
    largest = features.norm(torch.inf, dim=1, keepdim=True).clamp(min=torch.finfo(features.dtype).tiny)
    features = features / largest  # or the squares of extreme values would overflow or vanish
    return F.normalize(features, out=features)


def _best_others(scores: Tensor, anchors: Tensor, k: int) -> tuple[Tensor, Tensor]:
    return scores.scatter_(1, anchors[:, None], -torch.inf).topk(k)


def _difference(rows: Tensor, without: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Each line of `rows` less that of `without`, closed up; and the columns that its members came from."""
    barred = torch.zeros(len(rows), count + 1, dtype=torch.bool, device=rows.device)  # the last is EMPTY's
    barred.scatter_(1, without % (count + 1), True)[:, EMPTY] = True
    dropped, order = barred.gather(1, rows % (count + 1)).sort(dim=1, stable=True)
    return rows.gather(1, order).masked_fill(dropped, EMPTY), order

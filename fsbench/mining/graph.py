"""Nearest neighbours, and the graph of those that are each other's."""

import warnings
from dataclasses import dataclass
from itertools import combinations_with_replacement

import torch
from torch import Tensor

_TILE = 3000  # rows and columns of similarities held at once


def nearest(features: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The similarities and rows of each unit row's `k` nearest others, nearest first. Both are [n, k]."""
    similarities = features.new_full((len(features), k), -torch.inf)
    rows = torch.zeros_like(similarities, dtype=torch.long)

    def keep_best(part: slice, tile: Tensor, offset: int) -> None:
        values, columns = tile.topk(min(k, tile.shape[1]), sorted=False)
        similarities[part], order = torch.cat([similarities[part], values], 1).topk(k)
        rows[part] = torch.cat([rows[part], columns + offset], 1).gather(1, order)

    parts = [slice(start, start + _TILE) for start in range(0, len(features), _TILE)]
    for first, second in combinations_with_replacement(parts, 2):  # one product serves both sides
        tile = features[first] @ features[second].T
        if first == second:
            tile.fill_diagonal_(-torch.inf)
        else:
            keep_best(second, tile.T, first.start)
        keep_best(first, tile, second.start)
    return similarities, rows


@dataclass(frozen=True)
class Graph:
    """An undirected graph in which each node has at most k edges. A weight of 0 is no edge."""

    neighbours: Tensor  # [n, k]
    weights: Tensor  # [n, k]

    @classmethod
    def reciprocal(cls, similarities: Tensor, neighbours: Tensor) -> "Graph":
        """Joins two points if each is among the other's neighbours, by their cosine cubed."""
        nodes = torch.arange(len(neighbours), device=neighbours.device)[:, None]
        edges, order = (nodes * len(nodes) + neighbours).flatten().sort()
        reverse = neighbours * len(nodes) + nodes
        found = torch.searchsorted(edges, reverse).clamp(max=len(edges) - 1)
        # Rounding may tell the two directions apart, and conjugate gradients need exact symmetry.
        cosines = torch.minimum(similarities, similarities.flatten()[order[found]])
        return cls(neighbours, cosines.relu() ** 3 * (edges[found] == reverse))

    @property
    def degrees(self) -> Tensor:
        return self.weights.sum(1)

    def modes(self) -> Tensor:
        """The local maxima of a random walk's stationary distribution, strongest first.

        On an undirected graph that distribution is proportional to the degree, so no walk is needed.
        """
        strength, order = self.degrees.sort(descending=True, stable=True)
        rank = order.argsort()  # breaks ties, so that twins do not cancel each other
        beaten = ((rank[self.neighbours] < rank[:, None]) & (self.weights > 0)).any(1)
        return order[~beaten[order] & (strength > 0)]

    def normalised(self) -> Tensor:
        """The sparse matrix D^(-1/2) A D^(-1/2). An isolated node has an empty row."""
        scale = self.degrees.rsqrt()
        columns, order = self.neighbours.sort(1)
        weights = self.weights.gather(1, order)
        values, present = weights * (scale[:, None] * scale[columns]), weights > 0
        starts = torch.nn.functional.pad(present.sum(1).cumsum(0), (1, 0))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            return torch.sparse_csr_tensor(
                starts.int(), columns[present].int(), values[present], [len(scale)] * 2, check_invariants=True
            )

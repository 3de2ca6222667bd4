"""The miner against dense float64 algebra, written from the paper's equations."""

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import connected_components

from fsbench.errors import UserError
from fsbench.mining import graph, mine
from fsbench.mining.descriptors import principal_axes, rmac
from fsbench.mining.diffusion import diffuse


def cloud(seed, count=70, dimensions=5):
    points = np.random.default_rng(seed).normal(size=(count, dimensions))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def dense(points, k, alpha=0.99):
    """Cosines with -inf on the diagonal, the adjacency matrix, and every manifold similarity."""
    cosines = points @ points.T
    np.fill_diagonal(cosines, -np.inf)
    near = (-cosines).argsort(1).argsort(1) < k
    adjacency = np.where(near & near.T, cosines.clip(0) ** 3, 0)
    scale = np.array([degree**-0.5 if degree else 0 for degree in adjacency.sum(1)])
    system = np.eye(len(points)) - alpha * scale[:, None] * adjacency * scale
    return cosines, adjacency, (1 - alpha) * np.linalg.inv(system)


def members(pool):
    return pool[pool >= 0].tolist()


@pytest.mark.parametrize("tile", [7, 23, 1000])
def test_neighbours_do_not_depend_on_the_tiling(tile, monkeypatch):
    monkeypatch.setattr(graph, "_TILE", tile)
    cosines, _, _ = dense(points := cloud(0), 1)
    similarities, rows = graph.nearest(torch.tensor(points), 12)
    np.testing.assert_array_equal(rows, (-cosines).argsort(1)[:, :12])
    np.testing.assert_allclose(similarities, -np.sort(-cosines)[:, :12])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-4)])
@pytest.mark.parametrize("k", [1, 3, 10])  # 1 and 3 leave isolated points and small components
def test_diffusion_agrees_with_a_dense_solve(k, dtype, tolerance):
    _, _, expected = dense(points := cloud(k), k)
    normalised = graph.Graph.reciprocal(*graph.nearest(torch.tensor(points, dtype=dtype), k)).normalised()
    np.testing.assert_allclose(diffuse(normalised, torch.arange(70), 0.99, 300), expected, atol=tolerance)


@pytest.mark.parametrize("seed", range(6))
def test_pools_are_the_two_set_differences(seed):
    graph_k, easy_k = (3, 6, 10)[seed % 3], (None, 2)[seed % 2]
    cosines, adjacency, manifold = dense(points := cloud(seed), graph_k)
    _, component = connected_components(adjacency)
    settings = {"positive_k": 8, "negative_k": 15, "negatives_kept": 4, "iterations": 300}
    pools = mine(points, graph_k=graph_k, easy_k=easy_k, **settings)
    assert pools.anchors.tolist() == list(range(70))
    for anchor in range(70):
        reached = [
            j for j in (-manifold[anchor]).argsort() if j != anchor and component[j] == component[anchor]
        ]
        nearest = (-cosines[anchor]).argsort().tolist()
        positives = [j for j in reached[:8] if j not in nearest[: easy_k or 8]]
        negatives = [j for j in nearest[:15] if j not in reached[:15]][:4]
        assert members(pools.positives[anchor]) == positives
        assert members(pools.negatives[anchor]) == negatives
        np.testing.assert_allclose(pools.similarities[anchor, : len(positives)], manifold[anchor, positives])
        assert pools.usable[anchor] == bool(positives and negatives)


def test_modes_are_the_local_maxima_of_a_long_random_walk():
    _, adjacency, _ = dense(points := cloud(1, 120), 10)
    assert connected_components(adjacency)[0] == 1
    visits = np.linalg.matrix_power(adjacency / adjacency.sum(1, keepdims=True), 2**14)[0]
    modes = [i for i in (-visits).argsort() if visits[i] > visits[adjacency[i] > 0].max()]
    assert len(modes) > 3
    assert mine(points, graph_k=10, anchors=1000).anchors.tolist() == modes
    assert mine(points, graph_k=10, anchors=3).anchors.tolist() == modes[:3]


def test_on_two_spirals_positives_follow_the_curve_and_negatives_cross_the_gap():
    angles = np.sqrt(np.linspace(4, 150, 500))  # evenly spaced along the curve
    arm = angles[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    plane = np.concatenate([arm, -arm]) + np.random.default_rng(0).normal(0, 0.02, (1000, 2))
    lifted = np.column_stack(
        [plane, np.full(1000, 100)]
    )  # so that cosine ranks as distance in the plane does
    pools = mine(lifted, graph_k=8, positive_k=70, negative_k=70, iterations=100)
    assert pools.usable.float().mean() > 0.9
    for anchor in range(1000):
        assert all(
            row // 500 == anchor // 500 and abs(row - anchor) <= 75
            for row in members(pools.positives[anchor])
        )
    crosses = (pools.negatives // 500 != pools.anchors[:, None] // 500)[pools.negatives >= 0]
    assert crosses.float().mean() > 0.9


@pytest.mark.parametrize(
    "points",
    [np.eye(6), np.ones((9, 3)), np.zeros((5, 3)), [[1, 0], [0, 1]], np.repeat(cloud(0, 4), 3, 0)],
    ids=["isolated", "identical", "zero", "two", "triplets"],
)
@pytest.mark.parametrize("anchors", ["all", 3])
def test_degenerate_features_give_sound_pools(points, anchors):
    pools = mine(points, anchors=anchors)
    assert pools.similarities.isfinite().all()
    for anchor, positives, negatives in zip(pools.anchors, pools.positives, pools.negatives, strict=True):
        rows = [int(anchor), *members(positives), *members(negatives)]
        assert len(set(rows)) == len(rows)


@pytest.mark.parametrize("scale", [1e-20, 1e25])
def test_the_scale_of_the_features_changes_nothing(scale):
    points = cloud(3).astype(np.float32)
    assert torch.equal(mine(points * scale, positive_k=5).positives, mine(points, positive_k=5).positives)


@pytest.mark.parametrize(
    ("points", "settings", "cause"),
    [
        (np.ones(5), {}, "needs a matrix"),
        (np.ones((1, 4)), {}, "2 or more"),
        ([[1, 2], [np.nan, 1]], {}, "Row 1"),
        (np.eye(3), {"alpha": 1}, "alpha"),
        (np.eye(3), {"graphk": 2}, "graph_k"),
    ],
)
def test_bad_input_is_refused_with_its_cause(points, settings, cause):
    with pytest.raises(UserError, match=cause):
        mine(points, **settings)


def test_rmac_sums_the_unit_maxima_of_its_fifteen_regions():
    maps = torch.rand(2, 5, 12, 12, generator=torch.Generator().manual_seed(0))
    pools = [torch.nn.functional.max_pool2d(maps, *window) for window in [(12,), (12,), (8, 4), (6, 3)]]
    total = sum((each / each.norm(dim=1, keepdim=True)).sum((2, 3)) for each in pools)
    torch.testing.assert_close(rmac(maps), total / total.norm(dim=1, keepdim=True))


@pytest.mark.parametrize("whiten", [False, True])
def test_principal_axes_agree_with_scikit_learn(whiten):
    from sklearn.decomposition import PCA

    points = cloud(0, 200, 8) * np.arange(1, 9) + 3
    mean, axes = principal_axes(torch.tensor(points), 4, power=whiten)
    expected = PCA(4, whiten=whiten).fit_transform(points) * (200 / 199) ** (whiten / 2)
    np.testing.assert_allclose(((torch.tensor(points) - mean) @ axes).abs(), abs(expected), atol=1e-9)

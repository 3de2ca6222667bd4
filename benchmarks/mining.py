"""Times the miner on a large matrix, and beside the same steps written with scikit-learn and SciPy.

python benchmarks/mining.py [--features 100000] [--anchors 1000] [--peer]
"""

import argparse
import time

import numpy as np
import torch
from timing import peak_bytes

from fsbench.mining import mine
from fsbench.settings.mining import Miner


def curved_features(count: int, dimensions: int = 512) -> torch.Tensor:
    """Overlapping groups of about 60 on a curved 8-d surface: a dense graph, with a mode in most groups."""
    torch.manual_seed(0)
    places = torch.randn(count // 60, 8)[torch.randint(count // 60, (count,))] + 0.25 * torch.randn(count, 8)
    features = torch.addmm(6 * torch.rand(dimensions), places, 0.3 * torch.randn(8, dimensions)).cos_()
    return torch.nn.functional.normalize(features, out=features)


def peer_positives(features: np.ndarray, anchors: list[int], miner: Miner) -> list[set[int]]:
    """One conjugate-gradient solve for each anchor, as in the authors' code."""
    from scipy import sparse
    from scipy.sparse.linalg import cg
    from sklearn.neighbors import NearestNeighbors

    index = NearestNeighbors(algorithm="brute").fit(features)
    graph = index.kneighbors_graph(n_neighbors=miner.graph_k, mode="distance").astype(np.float32)
    graph.data = (1 - graph.data**2 / 2).clip(0) ** 3
    graph = graph.minimum(graph.T)
    scale = sparse.diags_array(np.asarray(graph.sum(1)).ravel().clip(1e-12) ** -0.5)
    system = (sparse.eye_array(len(features), dtype=np.float32) - miner.alpha * scale @ graph @ scale).tocsr()
    pools = []
    for anchor, near in zip(
        anchors, index.kneighbors(features[anchors], miner.positive_k + 1)[1], strict=True
    ):
        start = np.zeros(len(features), np.float32)
        start[anchor] = 1
        diffused, _ = cg(system, start, rtol=1e-10, maxiter=miner.iterations)
        diffused[anchor] = -np.inf
        best = np.argpartition(-diffused, miner.positive_k)[: miner.positive_k]
        pools.append(set(best[diffused[best] > 0].tolist()) - set(near.tolist()))
    return pools


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", type=int, default=100_000)
    parser.add_argument("--anchors", type=int, default=1000)
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    features = curved_features(options.features)

    start, busy = time.perf_counter(), time.process_time()
    pools = mine(features, anchors=options.anchors)
    seconds, busy = time.perf_counter() - start, time.process_time() - busy
    print(
        f"{len(features):,} features, {len(pools.anchors):,} anchors, {torch.get_num_threads()} threads: "
        f"{seconds:.1f} s ({busy:.1f} s of processor time), peak memory {peak_bytes() / 1e9:.2f} GB"
    )
    if options.peer:
        import sklearn.neighbors  # noqa: F401 (loaded before the clock starts)

        start = time.perf_counter()
        theirs = peer_positives(features.numpy(), pools.anchors.tolist(), Miner())
        slower = (time.perf_counter() - start) / seconds
        same = np.mean(
            [set(ours) - {-1} == pool for ours, pool in zip(pools.positives.tolist(), theirs, strict=True)]
        )
        print(
            f"scikit-learn and SciPy take {slower:.1f} times as long; {same:.1%} of positive pools are equal"
        )


if __name__ == "__main__":
    main()

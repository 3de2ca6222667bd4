"""Mining on Manifolds (Iscen et al., CVPR 2018): hard pairs from any feature matrix, without labels."""

from fsbench.mining.pools import Pools, mine

__all__ = ["Pools", "mine"]

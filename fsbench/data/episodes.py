"""Episodes as a pure function of the class sizes, the protocol, a seed and the episode's index.

The random numbers are a hash of counters, so they are the same with any numpy, in any batch and in any order.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fsbench.errors import UserError


@dataclass(frozen=True)
class Episodes:
    """Rows of a split. Support images are grouped by class, `shots` of each."""

    ways: int
    support: np.ndarray  # [episodes, ways * shots]
    query: np.ndarray  # [episodes, queries]
    query_labels: np.ndarray  # [episodes, queries], from 0 to ways - 1

    def __len__(self) -> int:
        return len(self.support)


def check_fit(sizes: Mapping[str, int], ways: int, shots: int, queries: int, split: str, prefix: str) -> None:
    """Refuse classes too few or too small for an episode. `prefix` leads to the settings to lower."""
    if len(sizes) < ways:
        fix = f"lower {prefix}ways" if len(sizes) > 1 else "move classes to this split"
        raise UserError(f"{ways}-way episodes need {ways} classes, and {split} has {len(sizes)}: {fix}.")
    if small := sorted((size, name) for name, size in sizes.items() if size < shots + queries):
        size, name = small[0]
        others = f" (and {len(small) - 1} more classes have too few)" if small[1:] else ""
        fix = f"set {prefix}queries to {size - shots}" if size > shots else "use fewer shots"
        raise UserError(
            f"{shots} shots and {queries} queries need {shots + queries} images a class, and {name!r} in "
            f"{split} has {size}{others}. Add images, or {fix}."
        )


def _mix(state: np.ndarray, counter: np.ndarray | int) -> np.ndarray:
    """Output number `counter` of SplitMix64 (Steele et al. 2014) started at `state`."""
    bits = state + (np.atleast_1d(counter).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(31))


def _distinct(states: np.ndarray, sizes: np.ndarray | int, count: int) -> np.ndarray:
    """For each state, `count` different numbers under its size. A longer draw begins with the shorter one."""
    draws = np.empty((count, *states.shape), np.int32)
    for index in range(count):
        draws[index] = _mix(states, index) % np.asarray(sizes - index, np.uint64)
    for index in range(count - 2, -1, -1):  # decode the Lehmer code: step over each earlier pick
        later = draws[index + 1 :]
        later += later >= draws[index]
    return np.moveaxis(draws, 0, -1)


class Sampler:
    """Draws from a split whose rows are sorted by class, using only the `classes` given."""

    def __init__(self, labels: np.ndarray, seed: int, classes: np.ndarray | None = None) -> None:
        sizes = np.bincount(labels)
        classes = np.arange(len(sizes)) if classes is None else classes
        self.starts, self.sizes = (np.cumsum(sizes) - sizes)[classes], sizes[classes]
        self.state = _mix(np.array([seed], np.uint64), 0)

    def sample(
        self, indices: range, ways: int, shots: int, queries: int, imbalance: float | None = None
    ) -> Episodes:
        states = _mix(self.state, np.arange(indices.start, indices.stop))
        classes = _distinct(_mix(states, 0), len(self.sizes), ways)  # [episodes, ways]
        class_states = _mix(states[:, None], 1 + np.arange(ways))
        most = min(ways * queries, int(self.sizes.min()) - shots) if imbalance else queries
        # Queries come first, so that episodes of one index share them whatever the shots.
        rows = self.starts[classes][..., None] + _distinct(class_states, self.sizes[classes], most + shots)
        if not imbalance:
            return _balanced(rows, queries)
        places = _apportion(_mix(class_states, 2**32), imbalance, most, ways * queries)
        query = np.take_along_axis(rows[..., :most].reshape(len(rows), -1), places, axis=1)
        return Episodes(ways, rows[..., most:].reshape(len(rows), -1), query, places // most)

    def disjoint(self, ways: int, shots: int, queries: int, most: int) -> Episodes:
        """Episodes that never reuse an image, until the classes run dry (Lafargue et al. 2024)."""
        size, class_states = shots + queries, _mix(_mix(self.state, 2**33), np.arange(len(self.sizes)))
        shuffled = [
            start + np.argsort(_mix(state, np.arange(count)))
            for start, count, state in zip(self.starts, self.sizes, class_states, strict=True)
        ]
        left, rows = self.sizes // size, list[list[np.ndarray]]()
        while len(rows) < most and len(open_classes := np.flatnonzero(left)) >= ways:
            drawn = open_classes[np.argsort(_mix(class_states[open_classes], 2**32 + len(rows)))[:ways]]
            left[drawn] -= 1
            rows.append([shuffled[label][left[label] * size :][:size] for label in drawn])
        return _balanced(np.array(rows, np.int64).reshape(-1, ways, size), queries)


def _balanced(rows: np.ndarray, queries: int) -> Episodes:
    count, ways, size = rows.shape
    support = rows[..., queries:].reshape(count, ways * (size - queries))
    labels = np.tile(np.arange(ways).repeat(queries), (count, 1))
    return Episodes(ways, support, rows[..., :queries].reshape(count, ways * queries), labels)


def _apportion(states: np.ndarray, concentration: float, most: int, total: int) -> np.ndarray:
    """`total` places in a [ways * most] grid, shared out by a Dirichlet draw (Veilleux et al. 2021).

    Highest averages round the shares to whole queries and give no class more than it has.
    """
    from scipy.special import gammaincinv

    shares = gammaincinv(concentration, ((states >> np.uint64(11)) + 0.5) / 2**53)  # [episodes, ways]
    averages = (shares[..., None] / (np.arange(most) + 0.5)).reshape(len(shares), -1)
    return np.sort(np.argsort(-averages, axis=1, kind="stable")[:, :total], axis=1)

"""What the two sides of a benchmark share: the sizes of the work, the clock and the report."""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch

WAYS, SHOTS, QUERIES = 5, 5, 16  # of a test episode
FEATURE_EPISODES, IMAGE_EPISODES = 10_000, 2_000
VLCL_TASKS = {"conv4": 4, "wrn28_10": 1}  # each 5-way, 1-shot, with 4 queries a class: 25 images


def seconds_each(work: Callable[[], object], repeats: int, warm_up: int = 1, device: str = "cpu") -> float:
    """The mean time of a call, once caches and the allocator have settled."""
    finish = torch.get_device_module(device).synchronize
    for _ in range(warm_up):
        work()
    finish()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    finish()
    return (time.perf_counter() - start) / repeats


def random_features() -> tuple[torch.Tensor, torch.Tensor]:
    """640-d vectors and their labels, as many as miniImageNet's test split has."""
    labels = torch.arange(20).repeat_interleave(600)
    return 0.2 * torch.randn(20, 640)[labels] + torch.randn(len(labels), 640), labels


def read_ahead(files: Iterable[str]) -> None:
    """Bring files into the page cache, where they are after a run's first epoch."""
    for name in files:
        with Path(name).open("rb") as file:
            while file.read(2**20):
                pass


def peak_bytes() -> int:
    """The most memory that this process has held, libraries included."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def matmul_rate(dtype: torch.dtype, device: str = "cpu", side: int = 2048) -> float:
    """Floating-point operations a second in a large matrix product, at its best."""
    matrix = torch.randn(side, side, dtype=dtype, device=device)
    return 2 * side**3 / min(seconds_each(lambda: matrix @ matrix, 3, device=device) for _ in range(3))


def report(**figures: float) -> None:
    print(json.dumps({"peak": peak_bytes()} | figures))

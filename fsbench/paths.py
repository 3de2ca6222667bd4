"""Where things live on disk."""

import os
from pathlib import Path

from platformdirs import user_cache_path

PACKAGE = Path(__file__).parent


def bundled(name: str) -> Path:
    """What ships with fsbench, named as in the repository: `methods`, `datasets/cub.toml`."""
    in_wheel = PACKAGE / "bundled"
    return (in_wheel if in_wheel.is_dir() else PACKAGE.parent) / name


def data_root() -> Path:
    """Stores and cached features."""
    return Path(os.environ.get("FSBENCH_DATA") or user_cache_path("fsbench")).expanduser().absolute()


def results_root() -> Path:
    """Runs, studies and job logs."""
    return Path(os.environ.get("FSBENCH_RESULTS") or "results").expanduser().absolute()

"""What a record says about the software and hardware behind it. It names no host, user or path."""

import json
import platform
import subprocess
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

from fsbench import __version__, hardware
from fsbench.paths import PACKAGE

if TYPE_CHECKING:
    import torch

STAMP = "revision.json"  # left in a copy of the package that has no repository around it


@cache
def revision() -> dict[str, Any]:
    """fsbench's own commit, and whether its code had been edited since."""
    if (PACKAGE / STAMP).exists():
        return json.loads((PACKAGE / STAMP).read_text())
    if not (PACKAGE.parent / ".git").exists():
        installed = metadata.distributions(name="fsbench", path=[str(PACKAGE.parent)])
        origin = json.loads(next((found.read_text("direct_url.json") for found in installed), None) or "{}")
        return {"commit": origin.get("vcs_info", {}).get("commit_id"), "dirty": None}
    commit = _git("rev-parse", "HEAD")
    changes = _git("status", "--porcelain", "--", "fsbench", "methods", "datasets")
    return {"commit": commit, "dirty": None if changes is None else bool(changes)}


def _git(*arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", "-C", str(PACKAGE.parent), *arguments]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def describe(device: "torch.device") -> dict[str, Any]:
    import torch

    return {
        "fsbench": __version__,
        **revision(),
        "python": platform.python_version(),
        **{name: metadata.version(name) for name in ("torch", "timm", "numpy")},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else hardware.processor_name(),
        "threads": torch.get_num_threads(),
    }

"""Choosing the device, and setting it up for speed."""

import torch

from fsbench.allocator import keep_freed_memory
from fsbench.errors import UserError


def check_present(name: str) -> None:
    """`name` is as cuda or cuda:1."""
    if (torch.device(name).index or 0) >= (count := torch.cuda.device_count()):
        raise UserError(f"There is no {name} here: torch sees {count} GPUs.")


def use_device(name: str = "auto") -> torch.device:
    keep_freed_memory()
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    check_present(name := "cuda" if name == "auto" else name)
    torch.backends.cudnn.benchmark = True
    return torch.device(name)

"""Choosing the device, and setting it up for speed."""

import torch

from fsbench.allocator import keep_freed_memory
from fsbench.errors import UserError


def use_device(name: str = "auto") -> torch.device:
    keep_freed_memory()
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    device = torch.device("cuda" if name == "auto" else name)
    if (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"There is no {name} here: torch sees {torch.cuda.device_count()} GPUs.")
    torch.backends.cudnn.benchmark = True
    return device

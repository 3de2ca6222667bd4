"""What this machine offers, found without loading torch where there is no GPU."""

import os
import shutil
from functools import cache
from pathlib import Path


@cache
def has_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    import torch

    return torch.cuda.is_available()


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _processor() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def processor_name() -> str:
    return _processor().partition("model name")[2].partition("\n")[0].strip(" \t:") or "CPU"


@cache
def best_precision(gpu: bool) -> str:
    """bfloat16 where it is native. A GPU on another machine is taken to be of 2020 or later."""
    if not gpu:
        native = not {"avx512_bf16", "amx_bf16"}.isdisjoint(_processor().split())
    elif has_gpu():
        import torch

        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = True
    return "bfloat16" if native else "float32"

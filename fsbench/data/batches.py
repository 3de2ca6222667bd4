"""From a store's rows to float images on a device."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_RESIDENT_SHARE = 0.25  # of a GPU's free memory that a split may take


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Pinned and asynchronous, so that the host never waits for a GPU."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def resize(images: Tensor, size: int) -> Tensor:
    if images.shape[-2:] == (size, size):
        return images
    return F.interpolate(images, (size, size), mode="bilinear", antialias=True)


class Images:
    """A split's uint8 images [n, side, side, 3]: on the GPU where they fit, otherwise left mapped on disk."""

    def __init__(self, stored: np.ndarray, device: torch.device) -> None:
        self.stored, self.device = stored, device
        fits = device.type == "cuda" and stored.nbytes < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
        self.resident = torch.from_numpy(np.array(stored)).to(device) if fits else None

    def __len__(self) -> int:
        return len(self.stored)

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        """Floats from 0 to 1, [len(rows), 3, side, side]."""
        if self.resident is None:
            pixels = to_device(self.stored[rows], self.device)
        else:
            pixels = self.resident[to_device(rows, self.device)]
        planar = pixels.permute(0, 3, 1, 2).contiguous()
        return planar.to(torch.get_default_dtype()).div_(255)

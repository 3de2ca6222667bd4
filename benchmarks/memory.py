"""Adds up the tensors of the paper's 5-shot VLCL step without making them, so it needs no GPU.

The sum leaves out cuDNN's workspaces, the CUDA context and what the allocator holds in reserve.
"""

import weakref
from contextlib import nullcontext

import torch
from ours import PAPER_SIZE, build_trainer, operations
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fsbench.backbones.encoder import Encoder


class LiveBytes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.sizes: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
        self.peak = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self.sizes[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        self.peak = max(self.peak, sum(self.sizes.values()))
        return result


def estimate(method: str, shots: int, recompute: bool) -> tuple[int, int]:
    """The peak bytes and the floating-point operations of a step."""
    settings = {"train.shots": shots, "runtime.recompute": recompute, "precision": "bfloat16"}
    trainer = build_trainer(method, "demo", PAPER_SIZE | settings, torch.device("meta"))
    for encoder in trainer.modules():
        if isinstance(
            encoder, Encoder
        ):  # the meta device has no autocast: a backbone follows its input's type
            encoder.autocast = nullcontext
            if encoder.precision == "bfloat16":
                encoder.backbone.register_forward_pre_hook(lambda _, images: images[0].bfloat16())
    weights = sum(tensor.nbytes for tensor in trainer.state_dict().values())
    count = operations(lambda: trainer.step(0))
    weights += sum(weight.nbytes for weight in trainer.model.parameters())  # the optimiser's momentum
    with LiveBytes() as live:
        trainer.step(1)
    return weights + live.peak, count


if __name__ == "__main__":
    print("| Step | Recompute | Tensors at the peak | TFLOP |\n|---|---|---|---|")
    for method, shots, recompute in (
        ("pn", 1, False),
        ("vlcl", 1, False),
        ("vlcl", 5, False),
        ("vlcl", 5, True),
    ):
        peak, count = estimate(method, shots, recompute)
        print(
            f"| {method}, {shots}-shot | {recompute} | {peak / 1e9:.1f} GB | {count / 1e12:.1f} |", flush=True
        )

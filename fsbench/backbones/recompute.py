"""Activation checkpointing that changes no result."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import chain, repeat
from typing import Any

from torch import nn
from torch.utils.checkpoint import checkpoint


class Recomputed(nn.Module):
    """Runs a block without keeping its activations, and again when a gradient needs them."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, *inputs: Any, **options: Any) -> Any:
        # Replays run on a copy that shares today's weights. It keeps its own running statistics, and it
        # outlives `functional_call` and `frozen_statistics`, which have ended when the backward pass starts.
        replay = deepcopy(self.block, {id(weight): weight for weight in self.block.parameters()})
        blocks = chain([self.block], repeat(replay))
        return checkpoint(lambda *inputs: next(blocks)(*inputs, **options), *inputs, use_reentrant=False)


def blocks_of(network: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Module]]:
    """(parent, name, block) for each outermost member of a sequence that has layers of its own."""
    for name, child in network.named_children():
        if isinstance(child, nn.Sequential | nn.ModuleList):
            yield from blocks_of(child)
        elif isinstance(network, nn.Sequential | nn.ModuleList) and any(True for _ in child.children()):
            yield network, name, child


@contextmanager
def recomputing(network: nn.Module) -> Iterator[None]:
    """Checkpoint each block of a network. The swap is undone afterwards, so that no weight is renamed."""
    blocks = list(blocks_of(network))
    for parent, name, block in blocks:
        setattr(parent, name, Recomputed(block))
    try:
        yield
    finally:
        for parent, name, block in blocks:
            setattr(parent, name, block)

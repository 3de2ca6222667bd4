"""Activation checkpointing that changes no result, and saves memory at second order too.

torch.utils.checkpoint does not: a gradient with its own graph keeps whatever was recomputed for it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from itertools import chain, compress, repeat
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils.checkpoint import get_device_states, set_device_states

from fsbench.backbones.autograd import traceable, wanted


class Forgetful(torch.autograd.Function):
    """Calls a function and keeps only its inputs. Its derivative is another such call, which repeats it."""

    @staticmethod
    def forward(ctx: Any, function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        with torch.enable_grad():
            cut = (tensor.detach().requires_grad_(tensor.requires_grad) for tensor in inputs)
            outputs = function(*map(traceable, cut))
        results = tuple(output.detach() for output in outputs)
        ctx.mark_non_differentiable(*compress(results, (not output.requires_grad for output in outputs)))
        return results

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        function, needed, again = ctx.function, wanted(ctx), torch.is_grad_enabled()

        def derivative(*tensors: Tensor) -> Sequence[Tensor]:
            inputs, gradients = tensors[: len(needed)], tensors[len(needed) :]
            pairs = zip(function(*inputs), gradients, strict=True)
            outputs, gradients = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
            sources = list(compress(inputs, needed))
            return torch.autograd.grad(
                outputs, sources, gradients, create_graph=again, materialize_grads=True
            )

        found = iter(Forgetful.apply(derivative, *ctx.saved_tensors, *map(traceable, upstream)))
        return None, *(next(found) if is_needed else None for is_needed in needed)


def present_conditions(like: Tensor) -> Callable[[], Any]:
    """A context manager that brings back today's random state and autocast, and then puts them away again."""
    kind, host_state, (gpus, gpu_states) = like.device.type, torch.get_rng_state(), get_device_states(like)
    cast = None if like.is_meta else (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))

    @contextmanager
    def restored() -> Iterator[None]:
        with torch.random.fork_rng(gpus), torch.autocast(kind, *cast) if cast else nullcontext():
            torch.set_rng_state(host_state)
            set_device_states(gpus, gpu_states, device_type=kind)
            yield

    return restored


class Recomputed(nn.Module):
    """Runs a block without keeping its activations, and again when a gradient needs them."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block

    def forward(self, maps: Any, *rest: Any, **options: Any) -> Any:
        if rest or options or not isinstance(maps, Tensor):
            return self.block(maps, *rest, **options)
        weights = dict(self.block.named_parameters())
        # Replays run on a copy. It has its own running statistics, and it keeps the block's present mode:
        # `frozen_statistics` has ended by the time the backward pass starts.
        replay = deepcopy(self.block, {id(weight): weight for weight in weights.values()})
        turns: Iterator[Any] = chain([(self.block, nullcontext)], repeat((replay, present_conditions(maps))))

        def run(maps: Tensor, *values: Tensor) -> list[Tensor]:
            block, conditions = next(turns)
            with conditions():
                return [functional_call(block, dict(zip(weights, values, strict=True)), maps)]

        return Forgetful.apply(run, *map(traceable, [maps, *weights.values()]))[0]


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

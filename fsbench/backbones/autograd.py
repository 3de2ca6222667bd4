"""What the hand-written derivatives need to know of autograd. Only this file uses its private names."""

from typing import Any

import torch
from torch import Tensor


def eager() -> bool:
    """False under torch.compile, torch.export and torch.func, which do best with plain operations."""
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


def traceable(tensor: Tensor) -> Tensor:
    """The same tensor, in a form that `wanted` can ask about: autograd will not answer for a leaf."""
    return tensor.view_as(tensor) if tensor.is_leaf and tensor.requires_grad else tensor


def wanted(ctx: Any) -> list[bool]:
    """For each tensor that a function took, whether this backward pass will use its gradient.

    `ctx.needs_input_grad` only says whether some pass might.
    """
    return [node is not None and torch._C._will_engine_execute_node(node) for node, _ in ctx.next_functions]

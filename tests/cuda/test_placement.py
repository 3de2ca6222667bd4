"""Without a GPU: a step on the meta device, whose tensors have no values, can never wait for one."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fsbench.backbones.encoder import Encoder
from fsbench.training.history import History


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA would refuse or wait for, and the meta device would let pass."""

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options = options or {}
        result = function(*arguments, **options)
        tensors = [
            leaf for leaf in tree_leaves([arguments, options, result]) if isinstance(leaf, torch.Tensor)
        ]
        if len({tensor.device for tensor in tensors if tensor.ndim}) > 1 and not options.get("non_blocking"):
            raise RuntimeError(f"{function} mixes the host's tensors with the device's")
        return result


@pytest.fixture(autouse=True)
def no_autocast(monkeypatch):
    monkeypatch.setattr(Encoder, "autocast", lambda self: nullcontext())  # torch has none for this device


def step_on_meta(trainer):
    history = History()
    with OneDevice():
        history.add(trainer.step(0))
    assert history.curves["loss"].is_meta


def test_a_step_stays_on_its_device_and_never_waits(trainer_on, method):
    step_on_meta(trainer_on("meta", method))


@pytest.mark.parametrize("augment", ["none", "crop", "standard", "strong"])
def test_so_does_each_augmentation(trainer_on, augment):
    step_on_meta(trainer_on("meta", "pn", {"train.augment": augment}))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda maps: maps.sum().item(),
        lambda maps: maps[maps > 0],
        lambda maps: maps.index_select(0, torch.arange(2)),
        lambda maps: torch.ones(2).to(maps.device),
    ],
)
def test_the_check_catches_mistakes(mistake):
    with pytest.raises((RuntimeError, NotImplementedError)), OneDevice():
        mistake(torch.empty(4, device="meta"))

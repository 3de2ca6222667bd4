"""How far bfloat16 moves the gradients of a VLCL step from float32's, and why.

python benchmarks/precision.py DATASET [--backbone conv4] [--after STEPS] [--batches N]
"""

import argparse
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy

import numpy as np
import torch
from ours import build_trainer
from torch import Tensor
from torch.nn.functional import cosine_similarity
from torch.utils._python_dispatch import TorchDispatchMode

from fsbench.backbones import pooling
from fsbench.training.trainer import Trainer

aten = torch.ops.aten


class Switches(TorchDispatchMode):
    """Records which way each ReLU and max pooling went or, given a record, makes them go that way again."""

    def __init__(self, imposed: deque[Tensor] | None = None) -> None:
        super().__init__()
        self.imposed, self.seen = imposed, deque[Tensor]()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function in (aten.relu.default, aten.relu_.default):
            maps = arguments[0]
            self.seen.append(maps > 0)
            if self.imposed:
                forced = maps.clamp(min=1e-20) * self.imposed.popleft()
                return maps.copy_(forced) if function is aten.relu_.default else forced
        result = function(*arguments, **options or {})
        if function is aten.max_pool2d_with_indices.default:
            self.seen.append(result[1])
            if self.imposed:
                places = self.imposed.popleft()
                return arguments[0].flatten(2).gather(2, places.flatten(2)).view_as(places), places
        return result


def gradients(trainer: Trainer, state: dict, index: int, mode: AbstractContextManager) -> dict[str, Tensor]:
    """The loss, the encoder's gradient and the views' gradient of one step from `state`."""
    found = {}

    def flat(module: torch.nn.Module) -> Tensor:
        return torch.cat([weight.grad.flatten() for weight in module.parameters()])

    trainer.load_state_dict(state)
    trainer.optimizer.state.clear()
    with (
        trainer.optimizer.register_step_pre_hook(
            lambda *_: found.update(encoder=flat(trainer.model.encoder))
        ),
        mode,
    ):
        loss = trainer.step(index).logged["loss"]
    return found | {"views": flat(trainer.terms["contrastive"].views), "loss": loss}


def main(options: argparse.Namespace) -> None:
    def build(precision: str) -> Trainer:
        settings = {"backbone": options.backbone, "precision": precision, "train.ways": options.ways}
        return build_trainer("vlcl", options.dataset, settings, preset="cpu")

    exact, dithered, mixed, reduced = map(build, ["float32", "float32", "bfloat16", "bfloat16"])
    for transformer in reduced.terms["contrastive"].views.transformers:
        transformer.localiser.precision = "bfloat16"
    images = dithered.context.images
    images.stored = images.stored + np.random.default_rng(0).random(images.stored.shape, np.float32) - 0.5
    for index in range(options.after):
        mixed.step(index)
    state = deepcopy(mixed.state_dict())

    rows: dict[str, list[dict[str, Tensor]]] = {}
    for index in range(options.after, options.after + options.batches):
        fast = gradients(reduced, state, index, nullcontext())
        steady = gradients(mixed, state, index, nullcontext())
        noisy = gradients(dithered, state, index, nullcontext())
        small, pooling.SMALL = (
            pooling.SMALL,
            float("inf"),
        )  # PyTorch's pooling, whose choices Switches can see
        reference = gradients(exact, state, index, switches := Switches())
        held = gradients(mixed, state, index, Switches(switches.seen))
        pooling.SMALL = small
        for name, found in {
            "float32": reference,
            "bfloat16, localisers too": fast,
            "bfloat16, as fsbench runs it": steady,
            "The same, with float32's ReLU and pooling choices": held,
            "float32, pixels moved by under half a grey level": noisy,
        }.items():
            rows.setdefault(name, []).append(found)
    references = rows.pop("float32")
    rows["float32, another batch"] = references[1:] + references[:1]

    print("| Against float32 | Loss, relative error | Encoder gradient, cosine | View gradient, cosine |")
    print("|---|---|---|---|")
    for name, row in rows.items():
        pairs = list(zip(row, references, strict=True))
        error = np.mean([abs(ours["loss"] / theirs["loss"] - 1) for ours, theirs in pairs])
        encoder, views = (
            np.mean(
                [cosine_similarity(ours[key].double(), theirs[key].double(), 0) for ours, theirs in pairs]
            )
            for key in ("encoder", "views")
        )
        print(f"| {name} | {error:.0e} | {encoder:.3f} | {views:.3f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--backbone", default="conv4")
    parser.add_argument("--ways", type=int, default=20, help="five images of each")
    parser.add_argument("--after", type=int, default=0, help="steps of training first")
    parser.add_argument("--batches", type=int, default=6, help="to average over")
    main(parser.parse_args())

"""One atomic file from which a run goes on as if it had never stopped."""

from pathlib import Path

import torch

from fsbench import tensors
from fsbench.records import Choice
from fsbench.training.history import History
from fsbench.training.trainer import Trainer


def save(path: Path, trainer: Trainer, history: History) -> None:
    state = trainer.state_dict(prefix="trainer/")
    state |= {f"curves/{name}": curve for name, curve in history.curves.items()}
    state |= {f"kept/{name}": tensor for name, tensor in history.kept.items()}
    for number, optimizer in enumerate(trainer.optimizers):
        for parameter, moments in optimizer.state_dict()["state"].items():
            state |= {f"optimizer{number}/{parameter}/{name}": value for name, value in moments.items()}
    notes = {"steps": history.steps, "seconds": history.seconds, "images": history.images}
    tensors.write(path, state, notes | {"validations": [v.model_dump() for v in history.validations]})


def restore(path: Path, trainer: Trainer) -> History:
    state, notes = tensors.read(path)
    trainer.load_state_dict(tensors.under("trainer/", state))
    for number, optimizer in enumerate(trainer.optimizers):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for key, value in tensors.under(f"optimizer{number}/", state).items():
            index, name = key.split("/")
            if value.ndim == 4:  # fused optimisers need the weight's own memory layout
                value = torch.empty_like(parameters[int(index)]).copy_(value)
            moments.setdefault(int(index), {})[name] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    curves = {
        name: curve.to(trainer.context.device) for name, curve in tensors.under("curves/", state).items()
    }
    validations = [Choice(**score) for score in notes["validations"]]
    return History(
        notes["steps"], notes["seconds"], notes["images"], curves, validations, tensors.under("kept/", state)
    )

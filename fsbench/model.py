"""An encoder and its head, built from a spec or loaded from a run."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from fsbench import records, tensors
from fsbench.backbones.encoder import Encoder
from fsbench.heads.base import Head
from fsbench.records import Record
from fsbench.settings.base import HeadSettings
from fsbench.spec import Spec, parse


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable random numbers on the CPU, leaving the caller's as they were."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # torch.manual_seed would reseed the GPUs too
        yield


class Model(nn.Module):
    def __init__(self, spec: Spec, trained: bool = False) -> None:
        """`trained`: the weights are about to be replaced, so none need be fetched."""
        super().__init__()
        self.spec = spec
        backbone = spec.backbone.model_copy(update={"pretrained": False}) if trained else spec.backbone
        with seeded(spec.seed):
            self.encoder = Encoder(backbone, spec.image_size, spec.precision)
            self.head: Head = spec.head.build(self.encoder.shape)

    def head_for(self, settings: HeadSettings) -> Head:
        """The model's own head, or another for the same features. A learned one keeps its weights."""
        if settings == self.spec.head:
            return self.head
        with seeded(self.spec.seed):
            head = settings.build(self.encoder.shape)
        if settings.needs_training:
            head.load_state_dict(self.head.state_dict())
        return head


def load_model(run: Record) -> Model:
    """The weights that a finished run kept, on the CPU and in evaluation mode."""
    model = Model(parse(Spec, run.spec), trained=True)
    model.load_state_dict(tensors.read(run.folder / records.WEIGHTS)[0])
    return model.eval()

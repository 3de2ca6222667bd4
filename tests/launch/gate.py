"""A plug-in that changes no weight. While the folder $GATE exists, steps are slow and say who takes them."""

import os
import time
from contextlib import suppress
from pathlib import Path

import torch

from fsbench.extend import Term, TermSettings


class Gate(Term):
    def loss(self, step):
        if self.settings.fail:
            raise RuntimeError("the [gate] is broken")
        with suppress(FileNotFoundError, KeyError):
            if step.index >= 2:
                Path(os.environ["GATE"], f"{self.context.spec.id} {os.getpid()}").touch()
                time.sleep(self.settings.seconds)
        return torch.zeros(())


class GateSettings(TermSettings):
    key = "gate"
    implementation = Gate

    seconds: float = 0.2
    fail: bool = False

import os
import signal

import pytest

from fsbench.training.trainer import Trainer

from .helpers import Gate


@pytest.fixture(autouse=True)
def no_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    for name in [name for name in os.environ if name.startswith(("SBATCH_", "FSBENCH_CLUSTER"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def gate(tmp_path, monkeypatch):
    return Gate(tmp_path / "gate", monkeypatch)


@pytest.fixture
def steps(monkeypatch):
    """The (run, index) of each step in this process. `steps.signals[n]` are raised during the nth of them."""

    class Steps(list):
        signals = None

    taken, step = Steps(), Trainer.step
    taken.signals = {}

    def counted(trainer, index):
        taken.append((trainer.context.spec.id, index))
        for number in taken.signals.get(len(taken), []):
            signal.raise_signal(number)
        return step(trainer, index)

    monkeypatch.setattr(Trainer, "step", counted)
    return taken

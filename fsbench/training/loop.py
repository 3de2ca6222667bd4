"""The one training loop: step, validate, checkpoint."""

import time
from collections.abc import Callable

from fsbench import records
from fsbench.errors import DivergedError
from fsbench.observer import Observer, Stopped
from fsbench.records import Choice, Record
from fsbench.settings.run import Runtime
from fsbench.training import checkpoint
from fsbench.training.history import History
from fsbench.training.trainer import Trainer

_REPORT_SECONDS = 0.5  # a report waits for the device


def train(
    trainer: Trainer, validate: Callable[[int], Choice], record: Record, runtime: Runtime, observer: Observer
) -> History:
    """Train to the last step, from the record's checkpoint if it has one."""
    path = record.folder / records.CHECKPOINT
    history = checkpoint.restore(path, trainer) if path.exists() else History()
    steps, count = trainer.context.spec.train.steps, trainer.context.spec.validation.count
    observer.started(record, history.steps)
    reported = saved = time.monotonic()
    began = reported - history.seconds

    for index in range(history.steps, steps):
        history.add(trainer.step(index))

        now, stop = time.monotonic(), observer.should_stop()
        validates = history.steps * count // steps > index * count // steps
        saves = stop or history.steps == steps or now - saved >= runtime.checkpoint_seconds
        if validates or saves or now - reported >= _REPORT_SECONDS:
            _check_finite(history)
            observer.progressed(history.steps, history.latest())
            reported = now
        if validates:
            history.add_validation(validate(history.steps), trainer.model)
            observer.validated(history.validations[-1])
        if saves:
            history.seconds = time.monotonic() - began
            checkpoint.save(path, trainer, history)
            saved = time.monotonic()
        if stop:
            raise Stopped
    return history


def _check_finite(history: History) -> None:
    broken = ~history.curves["loss"][: history.steps].isfinite()
    if broken.any():
        raise DivergedError(f"the loss stopped being finite at step {int(broken.int().argmax()) + 1}")

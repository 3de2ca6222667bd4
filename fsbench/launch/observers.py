"""Observers that every executor puts around a run: for signals, and for `fsbench status`."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fsbench import hardware
from fsbench.launch.notes import Progress
from fsbench.observer import Observer, Stopped
from fsbench.records import Choice, Record

_NOTE_SECONDS = 3


class Together(Observer):
    def __init__(self, *observers: Observer) -> None:
        self.observers = observers

    def waiting(self, run_id: str) -> None:
        for observer in self.observers:
            observer.waiting(run_id)

    def started(self, record: Record, step: int) -> None:
        for observer in self.observers:
            observer.started(record, step)

    def progressed(self, step: int, logged: dict[str, float]) -> None:
        for observer in self.observers:
            observer.progressed(step, logged)

    def validated(self, score: Choice) -> None:
        for observer in self.observers:
            observer.validated(score)

    def scoring(self) -> None:
        for observer in self.observers:
            observer.scoring()

    def should_stop(self) -> bool:
        return any(observer.should_stop() for observer in self.observers)


class Interrupts(Observer):
    """Turns a signal into `Stopped`: after a checkpoint while training, and else at once.

    Every file is written atomically, so stopping anywhere is safe; the checkpoint only saves the last steps.
    """

    def __init__(self, patience: int = 0) -> None:
        self.patience = patience  # seconds to wait for the checkpoint; 0: until a second Ctrl-C
        self.signal = 0
        self.training = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        numbers = [signal.SIGINT, signal.SIGTERM]
        if os.name == "posix":
            numbers += [signal.SIGUSR2]  # SLURM's warning
            numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # as by nohup
            numbers += [signal.SIGALRM] * bool(self.patience)
        with ExitStack() as restore:
            for number in numbers:
                restore.callback(signal.signal, number, signal.signal(number, self._receive))
            if self.patience:
                restore.callback(signal.alarm, 0)
            try:
                yield
            except KeyboardInterrupt:
                raise Stopped from None

    def _receive(self, number: int, _frame: object) -> None:
        first, self.signal = not self.signal, self.signal or number
        if first and self.patience:
            signal.alarm(self.patience)
        # SLURM may send several signals in a row, and those must not cut the checkpoint short.
        if (not self.training) if first else number in (signal.SIGINT, signal.SIGALRM):
            raise KeyboardInterrupt  # unlike Stopped, it gets through a library's `except Exception`

    def started(self, record: Record, step: int) -> None:
        self.training = True

    def scoring(self) -> None:
        self.training = False
        if self.signal:
            raise Stopped

    def should_stop(self) -> bool:
        return bool(self.signal)


class Tracker(Observer):
    """Keeps the run's `Progress` on disk."""

    def __init__(self, log: Path | None = None) -> None:
        self.log = log

    def started(self, record: Record, step: int) -> None:
        self.path = Progress.path(record.id)
        self.progress = Progress(step=step, steps=record.spec["train"]["steps"], log=self.log)
        on_cpu = record.environment["device"] == hardware.processor_name()
        self.progress.idle_gpu = on_cpu and "SLURM_JOB_GPUS" in os.environ
        self.first: tuple[int, float] | None = None
        self._write()

    def progressed(self, step: int, logged: dict[str, float]) -> None:
        now, progress = time.monotonic(), self.progress
        self.first = first_step, first_time = self.first or (step, now)
        progress.step = step
        if step > first_step:
            progress.seconds_left = round((now - first_time) / (step - first_step) * (progress.steps - step))
        if now - self.written >= _NOTE_SECONDS or step == progress.steps:
            self._write()

    def validated(self, score: Choice) -> None:
        self.progress.validation = score.accuracy

    def _write(self) -> None:
        self.progress.write(self.path)
        self.written = time.monotonic()

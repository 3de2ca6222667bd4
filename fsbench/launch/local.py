"""Runs a submission's jobs in parallel processes on this machine, one to a GPU."""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from threading import Event

from fsbench import hardware
from fsbench.launch import submissions
from fsbench.launch.submissions import Submission, Work
from fsbench.launch.worker import UNFINISHED

_CORES_PER_JOB = 2  # without a GPU


def visible_gpus() -> list[str]:
    if not hardware.has_gpu():
        return []
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else list(map(str, range(count)))


def usual_jobs() -> int:
    return len(visible_gpus()) or max(1, hardware.cores() // _CORES_PER_JOB)


@contextmanager
def running(works: Sequence[Work], jobs: int | None = None) -> Iterator[Submission]:
    """Run the jobs during the block, and await them at its end. An exception stops them at a checkpoint."""
    submission, gpus = submissions.create(works, "local"), visible_gpus()
    jobs = min(len(works), jobs or usual_jobs())
    environment = submission.environment(threads=max(1, hardware.cores() // jobs))
    paths = str(submission.code_folder), os.environ.get("PYTHONPATH")
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if "OMP_NUM_THREADS" in os.environ:
        del environment["OMP_NUM_THREADS"]
    slots: SimpleQueue[dict[str, str]] = SimpleQueue()
    for slot in range(jobs):
        slots.put(environment | ({"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}))

    stop = Event()

    def take_turn(index: int) -> None:
        slot = slots.get()
        try:
            status = _run(submission, index, slot, stop)
        except OSError as error:
            submission.note(index, outcome="failed", error=str(error))
        else:
            _note_death(submission, index, status, stop.is_set())
        finally:
            slots.put(slot)

    with submission.launcher_lock, ThreadPoolExecutor(jobs) as pool:
        submission.save()
        turns: list[Future[None]] = []
        try:
            turns += [pool.submit(take_turn, index) for index in range(len(works))]
            yield submission
            wait(turns)
        finally:
            stop.set()


def _run(submission: Submission, index: int, environment: dict[str, str], stop: Event) -> int:
    def unwanted() -> bool:
        return stop.is_set() or submission.cancellation(index).exists()

    if unwanted():
        return UNFINISHED
    # -P keeps a checkout in the working directory from hiding the frozen code.
    command = [sys.executable, "-P", "-m", "fsbench.launch.worker", str(submission.folder), str(index)]
    with submission.log(index).open("ab") as log:
        process = subprocess.Popen(
            command, env=os.environ | environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    while not unwanted():
        with suppress(subprocess.TimeoutExpired):
            return process.wait(0.2)
    process.terminate()
    process.wait()
    return UNFINISHED


def _note_death(submission: Submission, index: int, status: int, stopped: bool) -> None:
    if submission.attempt(index).outcome:
        return
    if status == UNFINISHED or stopped:
        submission.note(index, outcome="interrupted")
    else:
        cause = f"Killed by signal {-status}, perhaps for want of memory." if status < 0 else None
        submission.note(index, outcome="failed", error=cause)

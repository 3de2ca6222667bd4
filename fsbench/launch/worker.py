"""The process that runs one job of a submission, on a SLURM node or on this machine."""

import signal
import sys
import time
import traceback
from pathlib import Path

from fsbench.errors import UserError, describe
from fsbench.launch import submissions
from fsbench.launch.observers import Interrupts, Together, Tracker
from fsbench.launch.submissions import Submission
from fsbench.observer import Observer, Stopped
from fsbench.records import Choice, Record

UNFINISHED = 75  # EX_TEMPFAIL: the exit status of a job that should be started again
MOST_STALLS = 5


def log(text: str) -> None:
    print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=sys.stderr, flush=True)


class Log(Observer):
    def __init__(self, submission: Submission, index: int) -> None:
        self.submission, self.index = submission, index
        self.awaited = ""

    def waiting(self, run_id: str) -> None:
        if run_id != self.awaited:
            log(f"Another process is working on {run_id}. Waiting for it.")
        self.awaited = run_id

    def started(self, record: Record, step: int) -> None:
        before = self.submission.attempt(self.index)
        if (before.run, before.step) != (record.id, step):
            self.submission.note(self.index, run=record.id, step=step, stalls=0)
        log(f"{record.id} on {record.environment['device']}" + f", resuming after step {step}" * bool(step))

    def validated(self, score: Choice) -> None:
        log(f"step {score.step}: validation {score.accuracy:.2f}")

    def scoring(self) -> None:
        log("Scoring.")


def work(folder: str, index: int, patience: int = 0) -> None:
    """Do the job, and note how it ended. `patience`: the seconds allowed for a checkpoint on a signal."""
    submission, interrupts = submissions.read(Path(folder)), Interrupts(patience)
    signal.signal(signal.SIGCONT, signal.SIG_DFL)  # submitit would log each
    try:
        with interrupts.listening():
            observer = Together(Log(submission, index), Tracker(submission.log(index)), interrupts)
            _perform(submission, index, observer)
    except Stopped:
        log(f"Stopped by signal {interrupts.signal}. The run resumes from its checkpoint.")
        sys.exit(UNFINISHED)
    except Exception as error:
        log(str(error) if isinstance(error, UserError) else traceback.format_exc())
        submission.note(index, outcome="failed", error=describe(error))
        sys.exit(1)
    submission.note(index, outcome="finished")
    log("Finished.")


def _perform(submission: Submission, index: int, observer: Observer) -> None:
    stalls = submission.attempt(index).stalls
    if stalls >= MOST_STALLS:
        raise UserError(
            f"The job was stopped {stalls} times in a row without getting any further. "
            "Give it more --time, or more --memory if it was killed."
        )
    submission.note(index, outcome=None, error=None, stalls=stalls + 1)
    text = submission.work(index).read_text(encoding="utf-8")
    if submission.kind == "task":
        from fsbench.launch.tasks import Task

        Task.model_validate_json(text).perform(observer)
    else:
        from fsbench.launch.search import Sweep
        from fsbench.launch.trials import run_trials

        for trial in run_trials(Sweep.model_validate_json(text), observer, f"{submission.name}/{index}"):
            log(str(trial))


if __name__ == "__main__":
    work(sys.argv[1], int(sys.argv[2]))

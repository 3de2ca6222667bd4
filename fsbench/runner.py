"""Job in, record out. Finished work is skipped and unfinished work resumes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from fsbench import records
from fsbench.data import store
from fsbench.evaluation.protocol import Test
from fsbench.observer import Observer, Stopped
from fsbench.paths import results_root
from fsbench.records import Record
from fsbench.spec import Job


@contextmanager
def exclusive(run_id: str, observer: Observer | None = None) -> Iterator[None]:
    """One process at a time works on a record. The lock goes with its process, however that ends."""
    lock, observer = run_lock(run_id), observer or Observer()
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            observer.waiting(run_id)
            if observer.should_stop():
                raise Stopped from None
    try:
        yield
    finally:
        lock.release()


def run_lock(run_id: str) -> FileLock:
    return FileLock(results_root() / "runs" / ".locks" / run_id)


def discard(run_id: str) -> None:
    """Delete a run, so that it is trained afresh."""
    with exclusive(run_id):
        if (folder := records.run_folder(run_id)).exists():
            shutil.rmtree(folder)


def finished(job: Job) -> Record | None:
    """The job's record, if nothing is left to do. It loads no torch."""
    record = records.existing(job.spec.id)
    if not (record and record.status == "finished"):
        return None
    test = Test(store.load(job.spec.dataset, job.spec.fingerprint), job.test, record.trained_on())
    return record if test.is_done(record) else None


def execute(job: Job, observer: Observer | None = None) -> Record:
    observer = observer or Observer()
    if record := finished(job):
        return record
    if job.stage:
        execute(job.stage, observer)
    with exclusive(job.spec.id, observer):
        if record := finished(job):
            return record
        from fsbench.training.run import complete

        return complete(job, observer)

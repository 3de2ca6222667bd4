"""Where each run stands, from the queue, the jobs' notes, the locks and the records."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fsbench import records, runner
from fsbench.errors import UserError
from fsbench.launch import slurm, submissions
from fsbench.launch.notes import Progress, is_held
from fsbench.launch.submissions import Submission
from fsbench.records import Record

STATES = ("finished", "pruned", "cancelled", "interrupted", "failed", "queued", "running")


@dataclass
class Row:
    id: str  # of a run, or of the sweep that a worker serves
    state: str  # one of STATES
    label: str = ""
    job: str = ""  # SLURM's id
    step: int | None = None
    steps: int | None = None
    seconds_left: int | None = None
    validation: float | None = None
    cause: str = ""  # of a failure, a wait or slowness
    log: Path | None = None
    changed: float = 0.0

    @property
    def active(self) -> bool:
        return self.state in ("queued", "running")


@dataclass(kw_only=True)
class JobRow(Row):
    submission: Submission
    index: int
    completing: bool  # SLURM is clearing it away, and it may or may not be requeued

    @property
    def key(self) -> str:
        return self.submission.entries[self.index].key


def of_jobs(group: Sequence[Submission]) -> list[JobRow]:
    """A row for each job of these submissions, from one call of squeue at most."""
    queue = slurm.queue_of(filter(_may_be_queued, group))
    rows = []
    for submission in group:
        launching = submission.executor == "local" and is_held(submission.launcher_lock)
        for index in range(len(submission.entries)):
            rows.append(_of_job(submission, index, queue.get((submission.name, index)), launching))
    return rows


def updated(rows: Sequence[JobRow]) -> list[JobRow]:
    group = {row.submission.name: row.submission for row in rows}
    now = {(row.submission.name, row.index): row for row in of_jobs([*group.values()])}
    return [now[row.submission.name, row.index] for row in rows]


def at_work(keys: Collection[str]) -> list[JobRow]:
    """The jobs that can be counted on to do any of this work."""
    group = [each for each in submissions.read_all() if any(entry.key in keys for entry in each.entries)]
    return [row for row in of_jobs(group) if row.key in keys and row.active and not row.completing]


def _may_be_queued(submission: Submission) -> bool:
    return submission.executor == "slurm" and not all(
        submission.attempt(index).outcome or submission.cancellation(index).exists()
        for index in range(len(submission.entries))
    )


def _of_job(submission: Submission, index: int, queued: slurm.Queued | None, launching: bool) -> JobRow:
    entry, attempt, log = submission.entries[index], submission.attempt(index), submission.log(index)
    begun, cause = log.exists(), ""
    if attempt.outcome in ("finished", "failed"):
        state: str = attempt.outcome
    elif submission.cancellation(index).exists():
        state = "cancelled"
    elif queued and queued.state != "PENDING":
        state = "running"
    elif queued:
        state, cause = "queued", "" if queued.reason == "None" else queued.reason
    elif launching and not attempt.outcome:
        state = "running" if begun else "queued"
    elif submission.executor == "local":
        state = "interrupted"
    else:
        state = "failed" if begun and not _was_cancelled(log) else "cancelled"
    if state == "failed":
        cause = attempt.error or "\n".join(_tail(log, 3)) or "The job died, and its log is empty."
    row = JobRow(
        entry.id,
        state,
        label=entry.label,
        job=submission.job_ids[index] if submission.job_ids else "",
        cause=cause,
        log=log if begun else None,
        changed=(log if begun else submission.work(index)).stat().st_mtime,
        submission=submission,
        index=index,
        completing=bool(queued and queued.state == "COMPLETING"),
    )
    if attempt.run and state != "finished":
        _add_progress(row, Progress.read(Progress.path(attempt.run)))
        row.label += f", at {attempt.run}" * (attempt.run != entry.id)  # a trial, or a first stage
    return row


def _tail(log: Path, count: int) -> list[str]:
    if not log.exists():
        return []
    with log.open(encoding="utf-8", errors="replace") as lines:
        return list(deque(filter(None, map(str.strip, lines)), count))


def _was_cancelled(log: Path) -> bool:
    """SLURM logs `*** JOB 7 ON node CANCELLED AT time ***`, with `DUE TO ...` unless a person did it."""
    return any(
        "*** JOB" in line and "CANCELLED AT" in line and "DUE TO" not in line for line in _tail(log, 8)
    )


def _add_progress(row: Row, progress: Progress) -> None:
    if progress.steps:
        row.step, row.steps, row.validation = progress.step, progress.steps, progress.validation
    if row.state == "running":
        row.seconds_left, row.cause = progress.seconds_left, "its GPU is unused" * progress.idle_gpu


def _of_record(record: Record, changed: float) -> Row:
    progress = Progress.read(Progress.path(record.id))
    row = Row(record.id, record.status, cause=record.error or "", log=progress.log, changed=changed)
    if record.status == "running" and not is_held(runner.run_lock(record.id)):
        row.state = "pruned" if progress.pruned else "interrupted"
    if record.status != "finished":
        _add_progress(row, progress)
    elif record.validation:
        row.validation = record.validation.accuracy
    return row


def overview() -> tuple[list[Row], list[str]]:
    """A row for each run, and for the workers of sweeps; and a line about each problem."""
    found, problems = records.read_all(reference=False)
    changed: dict[str, float] = {}
    for record in found:  # an evaluation counts for its run
        run, time = record.run or record.id, (record.folder / records.RECORD).stat().st_mtime
        changed[run] = max(time, changed.get(run, 0))
    rows = {record.id: _of_record(record, changed[record.id]) for record in found if record.kind == "run"}

    group = submissions.read_all()
    try:
        jobs = of_jobs(group)
    except UserError as error:
        jobs = of_jobs([each for each in group if not _may_be_queued(each)])
        problems.append(f"SLURM's jobs are not shown. {error}")
    for job in jobs:
        if job.submission.kind == "task" and _says_more(job, rows.get(job.id)):
            rows[job.id] = job
        elif job.id in rows:
            rows[job.id].label = job.label
    every = [*rows.values(), *_workers(jobs, rows)]
    return sorted(every, key=lambda row: (STATES.index(row.state), row.changed)), problems


def _workers(jobs: Sequence[JobRow], runs: Mapping[str, Row]) -> Iterator[JobRow]:
    """The sweeps' workers that are at work, or whose failure nobody has made up for."""
    last = {job.id: job.submission for job in jobs if job.submission.kind == "sweep"}
    for job in jobs:
        if job.id in last and job.active:
            yield job
        elif job.state == "failed" and job.submission is last.get(job.id):
            trial = runs.get(job.submission.attempt(job.index).run or "")
            if not (trial and trial.state == "finished" and trial.changed > job.changed):
                yield job


def _says_more(job: JobRow, known: Row | None) -> bool:
    """Whether a job's fate is the last word on its run, rather than the record or an earlier job."""
    if job.state == "finished" or known is None:
        return job.state != "finished"
    if known.active:
        return job.state == "running" and not isinstance(known, JobRow)
    if job.state == "cancelled" and known.state == "finished":
        return False
    return job.active or job.changed >= known.changed

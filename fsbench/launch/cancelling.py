"""Stops the user's own jobs. Each checkpoints, so the command that launched it resumes it."""

import os
from collections.abc import Sequence

from fsbench.errors import UserError
from fsbench.launch import slurm, status, submissions
from fsbench.launch.status import JobRow


def cancel(names: Sequence[str] = ()) -> list[JobRow]:
    """Those of this results folder, or those among them that `names` fit: runs, sweeps or SLURM ids."""
    own = [submission for submission in submissions.read_all() if submission.owner == os.getuid()]
    active = [row for row in status.of_jobs(own) if row.active]
    for name in names:
        if not any(_fits(name, row) for row in active):
            raise UserError(f"No queued or running job fits {name!r}. `fsbench status` lists them.")
    chosen = [row for row in active if not names or any(_fits(name, row) for name in names)]
    slurm.cancel(row.job for row in chosen if row.job)
    for row in chosen:
        row.submission.cancellation(row.index).touch()  # a local launcher watches for it
    return chosen


def _fits(name: str, row: JobRow) -> bool:
    if name.replace("_", "").isdecimal() and len(name) < 12 and row.job:  # 12: the digits of a run's hash
        return name in (row.job, row.job.partition("_")[0])
    return bool(name) and (row.id.startswith(name) or row.id.endswith(name))


def cancel_elsewhere() -> list[str]:
    """The user's fsbench jobs on SLURM that belong to other results folders."""
    here = {submission.name for submission in submissions.read_all()}
    queue = slurm.queue(f"--user={os.getuid()}")
    job_ids = [queued.job_id for (name, _), queued in queue.items() if name not in here]
    slurm.cancel(job_ids)
    return job_ids

"""Submits a job array through submitit, and asks SLURM about it."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stderr
from io import StringIO
from typing import Any, NamedTuple

from fsbench.errors import UserError
from fsbench.launch import submissions
from fsbench.launch.resources import Resources
from fsbench.launch.submissions import Submission, Work
from fsbench.launch.worker import UNFINISHED, work
from fsbench.paths import results_root

PREFIX = "fsbench-"
_WARNING_SECONDS = 120  # before the time limit

# The batch script requeues, not the worker: it outlives a worker that is killed (128 + KILL, USR2 or TERM).
# A job that is no longer RUNNING has been cancelled, or SLURM is requeuing it already.
_REQUEUE = f"""\
status=$?
job=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}
if [[ $status =~ ^({UNFINISHED}|137|140|143)$ && $(squeue -h -j "$job" -o %T) == RUNNING ]]; then
    scontrol requeue "$job"
fi
exit $status"""


class Queued(NamedTuple):
    job_id: str
    state: str
    reason: str  # why it is pending


def check_present() -> None:
    if not all(map(shutil.which, ("sbatch", "srun", "squeue"))):
        raise UserError(
            "There is no SLURM here: sbatch is not on the PATH. Run this on a login node, or use "
            "--executor local."
        )


def submit(works: Sequence[Work], resources: Resources) -> Submission:
    import submitit

    check_present()
    if odd := set(str(results_root())) & set("%\\\n"):
        raise UserError(f"SLURM cannot write logs under a path with {min(odd)!r}. Set FSBENCH_RESULTS.")
    submission = submissions.create(works, "slurm")
    # -P keeps a checkout in the working directory from hiding the frozen code.
    executor = submitit.SlurmExecutor(submission.folder, python=f"{shlex.quote(sys.executable)} -P")
    warning = min(_WARNING_SECONDS, resources.time * 60 // 4)
    executor.update_parameters(signal_delay_s=warning, **_parameters(submission, resources))
    count = len(works)
    configuration = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
    submission.save()
    try:
        # Without clean_env, a submission from within a job would inherit that job's shape.
        with submitit.helpers.clean_env(), redirect_stderr(StringIO()):  # the error repeats what is printed
            os.environ.update(configuration)
            jobs = executor.map_array(
                work, [str(submission.folder)] * count, range(count), [warning * 3 // 4] * count
            )
    except submitit.core.utils.FailedJobError as error:
        shutil.rmtree(submission.folder)
        raise _refusal(str(error), resources) from None
    submission.job_ids = tuple(job.job_id for job in jobs)
    submission.save()
    return submission


def _refusal(message: str, resources: Resources) -> UserError:
    return UserError(
        f"SLURM refuses the jobs, and none is queued:\n{message.strip()}\nThey ask for {resources}. "
        "Change that with flags such as --partition, or in the cluster profile."
    )


def check_accepted(resources: Resources) -> None:
    """Ask whether SLURM would take such a job."""
    flags = [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in _options(resources).items()
    ]
    try:
        _call("sbatch", "--test-only", "--wrap=true", *flags)
    except UserError as error:
        raise _refusal(str(error), resources) from None


def _options(resources: Resources) -> dict[str, Any]:
    options = resources.model_dump(include={"partition", "account", "qos", "constraint", "time"}) | {
        "cpus-per-task": resources.cpus,
        "mem": resources.memory != "default" and resources.memory,
        "gres": resources.has_gpu and f"gpu:{resources.gpus}",
        "requeue": True,
    }
    return {name: value for name, value in (options | resources.sbatch).items() if value}


def _parameters(submission: Submission, resources: Resources) -> dict[str, Any]:
    variables = submission.environment(threads=resources.cpus)
    exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    code = f"export PYTHONPATH={shlex.quote(str(submission.code_folder))}${{PYTHONPATH:+:$PYTHONPATH}}"
    return {
        "job_name": PREFIX + submission.name,
        "array_parallelism": resources.jobs,
        "wckey": None,  # a cluster that enforces them knows no "submitit"
        "stderr_to_stdout": True,
        "additional_parameters": _options(resources),
        "setup": [*resources.setup, *exports, code],
        # Since SLURM 22.05 srun does not inherit the job's CPUs.
        "srun_args": [f"--cpus-per-task={resources.cpus}", "--ntasks=1", "--export=ALL"],
        "teardown": [_REQUEUE],
    }


def queue(*filters: str) -> dict[tuple[str, int], Queued]:
    """The pending and running jobs, by submission and index. Names identify them: SLURM reuses job ids."""
    found = {}
    for line in _call("squeue", "--noheader", "--all", "--array", "--format=%i|%T|%r|%j", *filters):
        job_id, state, reason, name = line.split("|", 3)
        if name.startswith(PREFIX):
            index = int(job_id.partition("_")[2] or 0)
            found[name.removeprefix(PREFIX), index] = Queued(job_id, state, reason)
    return found


def queue_of(owners: Iterable[Submission]) -> dict[tuple[str, int], Queued]:
    users = {str(submission.owner) for submission in owners}
    return queue(f"--user={','.join(users)}") if users else {}


def cancel(job_ids: Iterable[str]) -> None:
    if ids := list(job_ids):
        _call("scancel", "--quiet", *ids)


def _call(*command: str) -> list[str]:
    check_present()
    # Defaults such as SQUEUE_PARTITION or SCANCEL_INTERACTIVE would hide jobs or wait for an answer.
    defaults = "SQUEUE_", "SCANCEL_", "SBATCH_"
    plain = {name: value for name, value in os.environ.items() if not name.startswith(defaults)}
    result = subprocess.run(command, env=plain, capture_output=True, text=True)
    if result.returncode:
        raise UserError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout.splitlines()

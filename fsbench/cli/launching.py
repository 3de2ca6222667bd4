"""Starts work where the options say, and shows it as it goes."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import typer

from fsbench import runner
from fsbench.cli.console import out
from fsbench.cli.executors import Where
from fsbench.cli.following import counted, follow, plain_table
from fsbench.cli.progress import Display, say, show_scores
from fsbench.errors import UserError, describe
from fsbench.launch import local, slurm, status
from fsbench.launch.notes import is_held
from fsbench.launch.observers import Interrupts, Together, Tracker
from fsbench.launch.status import JobRow
from fsbench.launch.submissions import Work
from fsbench.launch.tasks import Task
from fsbench.observer import Observer, Stopped
from fsbench.records import Record


@contextmanager
def interruptible(advice: str = "Stopped. The same command, without --force, resumes.") -> Iterator[Observer]:
    """The observer for work in this process. A signal ends the block with advice and the usual status."""
    interrupts, display = Interrupts(), Display()
    try:
        with closing(display), interrupts.listening():
            yield Together(display, Tracker(), interrupts)
    except Stopped:
        say(advice)
        raise typer.Exit(128 + interrupts.signal) from None


def start(works: Sequence[Work], queued: list[JobRow], where: Where) -> bool | None:
    """Run the works in other processes, beside the jobs `queued` earlier.

    Whether they all finished, or None if they were left in SLURM's queue.
    """
    if not (works or queued):
        return True
    if not where.resources:
        with interruptible(), local.running(works, where.jobs) as submission:
            say(f"Running {counted(len(works), 'job')}. Logs: {submission.folder}")
            return follow(status.of_jobs([submission]))
    if works:
        submission = slurm.submit(works, where.resources)
        array, place = submission.job_ids[0].partition("_")[0], describe_place(where, len(works))
        say(f"Queued {counted(len(works), 'job')} as SLURM job {array}: {place}.\nLogs: {submission.folder}")
    advice = "`fsbench status` shows the jobs, and `fsbench cancel` stops them."
    if not where.wait:
        say(advice)
        return None
    with interruptible(f"No longer waiting. {advice}"):
        return follow(queued + (status.of_jobs([submission]) if works else []))


def already_queued(works: Sequence[Work], where: Where) -> list[JobRow]:
    """Only SLURM's jobs cost something to repeat: elsewhere a second job just waits on the run's lock."""
    return status.at_work({work.key for work in works}) if where.resources else []


def describe_place(where: Where, count: int) -> str:
    if where.resources:
        return f"{where.resources}; {min(count, where.resources.jobs)} at once"
    if where.executor == "local":
        return f"on this machine, {min(count, where.jobs or local.usual_jobs())} at once"
    return "in this process, one after another"


def launch(tasks: Sequence[Task], where: Where, show: bool = True) -> bool | None:
    """Do what is not done. Whether all of it finished, or None if it is only listed or queued.

    With `show`, it prints the scores of each finished run, or the list of a dry run.
    """
    queued = already_queued(tasks, where)
    active = {row.key for row in queued}
    states = [
        "queued" if task.key in active else "to run" if where.force or not task.is_done() else "finished"
        for task in tasks
    ]
    due = [task for task, state in zip(tasks, states, strict=True) if state == "to run"]
    presets = " and ".join(sorted({task.job.spec.preset for task in tasks}))
    tally = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
    if len(tasks) > 1 or where.executor != "inline" or where.dry_run:
        say(f"{counted(len(tasks), 'run')} at preset {presets}: {tally}.")
    if where.dry_run:
        if show:
            _list(tasks, states, where)
        return None
    if where.force:
        _discard(tasks, states)

    if where.executor == "inline":
        return _run_inline(tasks, show)
    finished = start(due, queued, where)
    for task in tasks if show and finished is not None else []:
        if record := runner.finished(task.job):
            _show(task, record, len(tasks))
    return finished


def _list(tasks: Sequence[Task], states: list[str], where: Where) -> None:
    rows = [(task.id, state, _what(task)) for task, state in zip(tasks, states, strict=True)]
    out.print(plain_table(("Run", "State", "What"), rows), soft_wrap=True)
    if count := states.count("to run"):
        out.print(f"Would run {count}: {describe_place(where, count)}.", markup=False, soft_wrap=True)


def _what(task: Task) -> str:
    spec, stage = task.job.spec, task.job.stage
    parts = [task.label, f"{spec.backbone.name}, {spec.train.steps:,} steps"]
    parts += [f"after {stage.spec.id}"] if stage else []
    return "; ".join(parts + [f"then scored on {each.dataset}" for each in task.evaluations])


def _discard(tasks: Sequence[Task], states: list[str]) -> None:
    for task, state in zip(tasks, states, strict=True):
        if state == "queued" or is_held(runner.run_lock(task.id)):
            raise UserError(
                f"A job is working on {task.id}. Stop it before --force, as with `fsbench cancel`."
            )
    for task in tasks:
        runner.discard(task.id)


def _run_inline(tasks: Sequence[Task], show: bool) -> bool:
    failures = []
    for task in tasks:
        try:
            with interruptible() as observer:
                record = task.perform(observer)
        except typer.Exit:
            raise
        except Exception as error:
            if len(tasks) == 1:
                raise
            failures.append(f"{task.id} ({task.label}) failed: {describe(error)}")
            say(failures[-1] if isinstance(error, UserError) else traceback.format_exc())
        else:
            if show:
                _show(task, record, len(tasks))
    if failures:
        say("\n".join([f"{len(failures)} of {len(tasks)} runs failed:", *failures]))
    return not failures


def _show(task: Task, record: Record, count: int) -> None:
    if count > 1:
        out.print(f"{task.label}: ", end="", markup=False, soft_wrap=True)
    show_scores(task.shown(record))

"""The options that say where work runs, shared by run, sweep and reproduce."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fsbench.cli.options import given
from fsbench.errors import UserError, unknown

if TYPE_CHECKING:
    from fsbench.launch.resources import Resources

EXECUTORS = ("inline", "local", "slurm")

Preset = Annotated[str | None, typer.Option(help="paper (default with a GPU), cpu or smoke.")]
Seeds = Annotated[list[int] | None, typer.Option(help="Training seeds.  [default: 0]")]


@dataclass(frozen=True)
class Where:
    executor: str
    jobs: int | None  # as typed
    wait: bool
    dry_run: bool
    force: bool
    resources: "Resources | None"  # for SLURM

    @property
    def gpu(self) -> bool | None:
        """Whether the work will have one, if it is not to run on this machine."""
        return self.resources.has_gpu if self.resources else None


def _slurm(text: str) -> Any:
    return typer.Option(help=f"SLURM: {text}")


def _where(
    executor: Annotated[
        str | None, typer.Option(help="inline (default), local (parallel processes) or slurm.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Jobs at once.  [default: one to a GPU; 8 on SLURM]")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the work, and start none of it.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Discard earlier work and train again.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="SLURM: follow the jobs until they end.")] = False,
    profile: Annotated[
        Path | None, _slurm("a TOML file of the options below.  [default: ~/.config/fsbench/cluster.toml]")
    ] = None,
    partition: Annotated[str | None, _slurm("the partition.")] = None,
    account: Annotated[str | None, _slurm("the account to charge.")] = None,
    qos: Annotated[str | None, _slurm("the quality of service.")] = None,
    constraint: Annotated[str | None, _slurm("features that a node must have.")] = None,
    gpus: Annotated[str | None, _slurm("0, 1, or a type as in a100:1.  [default: 1]")] = None,
    cpus: Annotated[int | None, _slurm("cores for each job.  [default: 4]")] = None,
    memory: Annotated[str | None, _slurm("memory for each job.  [default: 16G]")] = None,
    time: Annotated[str | None, _slurm("the limit, at which a job requeues itself.  [default: 4h]")] = None,
    setup: Annotated[
        list[str] | None, _slurm("shell lines to run first, such as `module load cuda`.")
    ] = None,
) -> Where:
    flags = {"partition": partition, "account": account, "qos": qos, "constraint": constraint}
    flags = given(flags | {"gpus": gpus, "cpus": cpus, "memory": memory, "time": time, "setup": setup})
    executor = executor or ("local" if jobs and jobs > 1 else "inline")
    if executor not in EXECUTORS:
        raise unknown("executor", executor, EXECUTORS)
    if executor == "inline" and jobs and jobs > 1:
        raise UserError("The inline executor does one run at a time. --jobs needs --executor local or slurm.")
    if executor != "slurm":
        if stray := given(flags | {"profile": profile}):
            raise UserError(f"--{min(stray)} is for SLURM jobs. Add --executor slurm.")
        return Where(executor, jobs, wait, dry_run, force, None)

    from fsbench.launch import resources, slurm

    asked = resources.load(flags | given({"jobs": jobs}), profile)
    if not dry_run:
        slurm.check_present()
        if force:  # a refusal must come before anything is deleted
            slurm.check_accepted(asked)
    return Where(executor, jobs, wait, dry_run, force, asked)


def with_executor(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `_where`, in place of its first parameter."""
    shared = inspect.signature(_where).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def wrapper(**options: Any) -> None:
        command(_where(**{name: options.pop(name) for name in shared}), **options)

    wrapper.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {option.name: option.annotation for option in (*own, *shared.values())}
    return wrapper

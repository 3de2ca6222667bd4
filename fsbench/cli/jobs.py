"""fsbench status, cancel and clean"""

import json
from dataclasses import fields
from typing import Annotated

import typer

from fsbench.errors import UserError

_FINISHED_SHOWN = 20


def status(
    everything: Annotated[
        bool, typer.Option("--all", help=f"Show every finished run, not the last {_FINISHED_SHOWN}.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print every row as JSON.")] = False,
) -> None:
    """Show queued, running, finished and failed runs, with the cause and the log of each failure."""
    from fsbench.cli.console import err, out
    from fsbench.cli.following import jobs_table, show_failures, tally
    from fsbench.launch.status import Row, overview
    from fsbench.paths import results_root

    rows, problems = overview()
    for problem in problems:
        err.print(problem, markup=False, soft_wrap=True)
    if as_json:
        values = [{field.name: getattr(row, field.name) for field in fields(Row)} for row in rows]
        print(json.dumps(values, indent=1, default=str))
    elif not rows:
        out.print(f"There are no runs in {results_root()} yet.", markup=False, soft_wrap=True)
    else:
        hidden = 0 if everything else max(0, sum(row.state == "finished" for row in rows) - _FINISHED_SHOWN)
        out.print(jobs_table(rows[hidden:]), soft_wrap=True)
        show_failures(rows, out)
        out.print(f"\n{tally(rows)}." + f" --all shows {hidden} more finished." * bool(hidden))
        if any(row.state in ("failed", "interrupted", "cancelled") for row in rows):
            out.print("The command that launched a run resumes it.")


def cancel(
    names: Annotated[
        list[str] | None, typer.Argument(help="Runs, sweeps or SLURM job ids.  [default: every job]")
    ] = None,
    everywhere: Annotated[
        bool, typer.Option("--all", help="Also your fsbench jobs on SLURM from other results folders.")
    ] = False,
) -> None:
    """Stop your queued and running jobs. The command that launched them resumes them."""
    from fsbench.cli.following import counted
    from fsbench.launch import cancelling
    from fsbench.paths import results_root

    if names and everywhere:
        raise UserError("Give either names or --all.")
    stopped = [f"{row.job} {row.id}".strip() for row in cancelling.cancel(names or [])]
    stopped += cancelling.cancel_elsewhere() if everywhere else []
    if stopped:
        print(f"Cancelled {counted(len(stopped), 'job')}:", *stopped, sep="\n  ")
    else:
        advice = "" if everywhere else " --all looks for your SLURM jobs from other results folders."
        print(f"You have no queued or running job in {results_root()}.{advice}")


def clean(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the files, and delete none.")] = False,
) -> None:
    """Free the resume checkpoints of finished runs. Records and weights stay."""
    from rich.filesize import decimal

    from fsbench.cli.following import counted
    from fsbench.launch import cleaning

    sizes = dict(cleaning.clean(dry_run))
    for path in sizes if dry_run else []:
        print(path)
    size = decimal(sum(sizes.values()))
    print(f"{'Would free' if dry_run else 'Freed'} {size} in {counted(len(sizes), 'file')}.")

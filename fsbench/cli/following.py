"""Shows where jobs stand: once for `fsbench status`, or live until they end."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from fsbench.cli.console import err
from fsbench.errors import UserError
from fsbench.launch import status
from fsbench.launch.status import JobRow, Row

_STYLES = {"finished": "green", "running": "cyan", "failed": "red", "interrupted": "yellow"}
_SLOWEST_POLL = 15  # seconds: squeue is a shared service
_MOST_SILENCES = 40  # of squeue in a row: a controller's restart should not end a night's wait


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def plain_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Text:
    """A line for each row, never folded or cut short: people copy the ids. Empty columns are left out."""
    columns = [column for column in zip(headings, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines: list[Text] = []
    for cells in zip(*columns, strict=True):
        padded = zip(cells, widths, strict=True)
        line = Text("  ").join(Text(cell.ljust(width), _STYLES.get(cell, "")) for cell, width in padded)
        line.rstrip()
        line.stylize("" if lines else "bold")
        lines.append(line)
    return Text("\n", no_wrap=True, overflow="ellipsis").join(lines)


def jobs_table(rows: Iterable[Row]) -> Text:
    cells = [(row.id, row.state, row.job, _progress(row), row.label) for row in rows]
    return plain_table(("Run", "State", "Job", "Progress", "What"), cells)


def _progress(row: Row) -> str:
    parts = [f"{row.step:,}/{row.steps:,}"] if row.steps else []
    if row.seconds_left:
        parts.append(f"{timedelta(seconds=row.seconds_left)} left")
    if row.validation is not None:
        parts.append(f"validation {row.validation:.2f}")
    return ", ".join(parts + [row.cause] * (row.active and bool(row.cause)))


def tally(rows: Iterable[Row]) -> str:
    counts = Counter(row.state for row in rows)
    return ", ".join(f"{counts[state]} {state}" for state in reversed(status.STATES) if counts[state])


def show_failures(rows: Iterable[Row], console: Console) -> None:
    for row in rows:
        if row.state == "failed":
            text = f"\n{row.id} failed: {row.cause}" + f"\n  Log: {row.log}" * bool(row.log)
            console.print(text, markup=False, soft_wrap=True)


def follow(rows: list[JobRow]) -> bool:
    """Until none of the jobs is queued or running. Whether they all finished."""
    on_slurm, began, silences = any(row.job for row in rows), time.monotonic(), 0
    with Live(console=err, transient=True, auto_refresh=False) if err.is_terminal else nullcontext() as live:
        while active := [row for row in rows if row.active]:
            if live:
                active.sort(key=lambda row: row.state == "queued")
                live.update(Group(jobs_table(active[: max(1, err.height - 4)]), tally(rows)), refresh=True)
            time.sleep(min(_SLOWEST_POLL, 1 + (time.monotonic() - began) / 30) if on_slurm else 0.25)
            try:
                before, rows, silences = rows, status.updated(rows), 0
            except UserError:
                if (silences := silences + 1) == _MOST_SILENCES or not on_slurm:
                    raise
                continue
            for old, row in zip(before, rows, strict=True):
                if row.state != old.state and not live:
                    err.print(f"{row.job} {row.id} {row.state}".strip(), markup=False, soft_wrap=True)
    show_failures(rows, err)
    err.print(f"Jobs: {tally(rows)}.")
    return all(row.state == "finished" for row in rows)

"""Tells the user how far a long pass over images has come. A short one stays silent."""

import time
from collections.abc import Iterable, Iterator, Sized
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Batch = TypeVar("Batch", bound=Sized)

QUIET_SECONDS = 3.0
LOG_SECONDS = 60.0  # between lines, where stderr is no terminal


def counted(batches: Iterable[Batch], total: int, label: str) -> Iterator[Batch]:
    """The batches, while stderr shows how many of their `total` items are done."""
    console = Console(stderr=True, highlight=False, emoji=False, markup=False)
    columns = BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn()
    name = TextColumn("{task.description}", markup=False)
    bar = Progress(name, *columns, console=console, transient=True, redirect_stdout=False)
    task, start, due, done = bar.add_task(label, total=total), time.monotonic(), QUIET_SECONDS, 0
    try:
        for batch in batches:
            yield batch
            done += len(batch)
            bar.update(task, completed=done)
            if (seconds := time.monotonic() - start) < due or done == total:
                continue
            due = seconds + LOG_SECONDS
            if console.is_terminal or console.is_jupyter:
                bar.start()
            else:
                left = timedelta(seconds=round(seconds / done * (total - done)))
                console.print(f"{label}: {done:,} of {total:,} images, about {left} more.", soft_wrap=True)
    finally:
        if bar.live.is_started:
            bar.stop()

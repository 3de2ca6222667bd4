"""Tells the user how far a long pass over images has come: by a bar at a terminal, elsewhere in lines."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from datetime import timedelta
from typing import TypeVar

from fsbench.data.progress import progress

Batch = TypeVar("Batch", bound=Sized)

QUIET_SECONDS = 5.0  # a shorter pass leaves no line
LOG_SECONDS = 60.0


def counted(batches: Iterable[Batch], total: int, label: str) -> Iterator[Batch]:
    """The batches, while stderr shows how many of their `total` images are done."""
    start, due, done = time.monotonic(), QUIET_SECONDS, 0
    with progress(label, total) as advance:
        for batch in batches:
            yield batch
            advance(len(batch))
            done += len(batch)
            if (seconds := time.monotonic() - start) >= due and 0 < done < total and not sys.stderr.isatty():
                left, due = timedelta(seconds=round(seconds / done * (total - done))), seconds + LOG_SECONDS
                print(f"{label}: {done:,} of {total:,} images, about {left} more.", file=sys.stderr)

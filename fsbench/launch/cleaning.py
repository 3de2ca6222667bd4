"""Frees what finished runs no longer need. It knows those files by name, and touches no other."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from fsbench import records, runner


def clean(dry_run: bool = False) -> Iterator[tuple[Path, int]]:
    """Delete finished runs' resume checkpoints, and files that a killed job left half written.

    It yields each with its size.
    """
    for record in records.read_all(reference=False)[0]:
        with suppress(Timeout), runner.run_lock(record.folder.name).acquire(timeout=0):
            spare = list(record.folder.glob(".partial-*"))
            # Read again under the lock: the run may have been discarded and begun anew.
            now = records.existing(record.folder.name)
            if now and now.status == "finished" and (record.folder / records.WEIGHTS).exists():
                spare += record.folder.glob(records.CHECKPOINT)
            for path in spare:
                size = path.stat().st_size
                if not dry_run:
                    path.unlink()
                yield path, size

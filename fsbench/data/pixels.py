"""Decoding one split of a copy at one resolution."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fsbench import hardware
from fsbench.data import index
from fsbench.data.images import UnreadableError, decode
from fsbench.errors import UserError
from fsbench.files import replacing
from fsbench.waiting import counted

CHUNK_BYTES = 2 * 10**6  # of decoded pixels in one thread's task
MAX_THREADS = 16


class UnreadableImagesError(UserError):
    def __init__(self, reasons: dict[str, str]) -> None:
        self.reasons = reasons  # by file
        lines = [f"  {origin}: {reason}" for origin, reason in islice(reasons.items(), 10)]
        lines += [f"  and {len(reasons) - 10:,} more"] * (len(reasons) > 10)
        super().__init__("\n".join(["These images cannot be read:", *lines]))


def write_pixels(path: Path, split: str, count: int, side: int, *, crop: bool, invert: bool) -> None:
    """Write a copy's array. It is streamed: memory stays flat, and a full disk is an ordinary error."""
    unreadable: dict[str, str] = {}

    def decode_chunk(chunk: list[Any]) -> np.ndarray:
        pixels = np.empty((len(chunk), side, side, 3), np.uint8)
        upright: dict[int, np.ndarray] = {}  # the turns of one image share a decoding
        for row, (start, length, box, turns, origin) in enumerate(chunk):
            try:
                if not turns or start not in upright:
                    content = os.pread(originals.fileno(), length, start)
                    upright[start] = decode(content, side, json.loads(box) if crop and box else None)
                pixels[row] = np.rot90(upright[start], turns) if turns else upright[start]
            except UnreadableError as reason:
                unreadable[origin] = str(reason)
        return ~pixels if invert else pixels

    rows = index.rows(path.parent, "start, length, box, turns, origin", split)
    chunk_size = min(max(CHUNK_BYTES // (3 * side**2), 1), 400)
    with (
        (path.parent / index.ORIGINALS).open("rb") as originals,
        replacing(path) as scratch,
        scratch.open("wb") as file,
    ):
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, side, side, 3)}
        np.lib.format.write_array_header_1_0(file, header)
        chunks = in_threads(decode_chunk, iter(lambda: list(islice(rows, chunk_size)), []))
        for pixels in counted(chunks, count, f"Decoding {split} at {side} px"):
            file.write(pixels.data)
        if unreadable:
            raise UnreadableImagesError(dict(sorted(unreadable.items())))


def in_threads(work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
    """An ordered parallel map that, unlike `Executor.map`, runs only a little ahead of its consumer."""
    threads = min(hardware.cores(), MAX_THREADS)
    pending: deque[Future] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

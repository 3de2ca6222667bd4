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

from fsbench.data import index
from fsbench.data.images import decode
from fsbench.files import replacing

CHUNK = 160


def write_pixels(folder: Path, split: str, count: int, side: int, *, crop: bool, invert: bool) -> None:
    """Write `<split>-<side>.npy`. It is streamed, so memory stays flat and a full disk is an ordinary error."""
    with (
        (folder / index.ORIGINALS).open("rb") as originals,
        replacing(folder / f"{split}-{side}.npy") as scratch,
        scratch.open("wb") as file,
    ):

        def decode_chunk(chunk: list[Any]) -> np.ndarray:
            pixels = np.empty((len(chunk), side, side, 3), np.uint8)
            upright: dict[int, np.ndarray] = {}  # the turns of one image share a decoding
            for row, (start, length, box, turns) in enumerate(chunk):
                if start not in upright:
                    content = os.pread(originals.fileno(), length, start)
                    upright[start] = decode(content, side, json.loads(box) if crop else None)
                pixels[row] = np.rot90(upright[start], turns) if turns else upright[start]
            return ~pixels if invert else pixels

        header = {"descr": "|u1", "fortran_order": False, "shape": (count, side, side, 3)}
        np.lib.format.write_array_header_1_0(file, header)
        rows = index.rows(folder, "start, length, box, turns", split)
        for pixels in in_threads(decode_chunk, iter(lambda: list(islice(rows, CHUNK)), [])):
            file.write(pixels.data)


def in_threads(work: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
    """An ordered parallel map that, unlike `Executor.map`, runs only a little ahead of its consumer."""
    threads = min(len(os.sched_getaffinity(0)), 16)
    pending: deque[Future] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for task in tasks:
            pending.append(pool.submit(work, task))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

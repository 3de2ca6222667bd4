"""Fetching a card's files."""

import hashlib
import os
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from fsbench.data.cards import Card, Download
from fsbench.data.progress import progress
from fsbench.errors import UserError
from fsbench.files import replacing

TIMEOUT_SECONDS = 30  # of silence


def offline() -> bool:
    return os.environ.get("FSBENCH_OFFLINE", "") not in ("", "0")


def fetch_all(card: Card, folder: Path) -> None:
    """Fill `folder`. A file gets its name only once it is verified, so it need not be fetched again."""
    folder.mkdir(exist_ok=True)
    for left_by_a_killed_job in folder.glob(".partial-*"):
        left_by_a_killed_job.unlink()
    for download in card.downloads:
        if not (target := folder / download.url.rpartition("/")[2]).exists():
            try:
                fetch(download, target)
            except (OSError, HTTPException, ValueError) as error:
                raise UserError(
                    f"Cannot download {download.url}: {getattr(error, 'reason', error)}.\n{card.obtain}\n"
                    f"Then run: fsbench prepare {card.name} --source PATH"
                ) from None


def fetch(download: Download, target: Path) -> None:
    if shutil.disk_usage(target.parent).free < download.megabytes * 10**6:
        raise ValueError(
            f"its {download.megabytes:,} MB do not fit in {target.parent}; FSBENCH_DATA sets the place"
        )
    algorithm, expected = download.checksum.split(":")
    checksum = hashlib.new(algorithm, usedforsecurity=False)
    limit = 2 * download.megabytes * 10**6
    with (
        urlopen(download.url, timeout=TIMEOUT_SECONDS) as response,
        replacing(target) as scratch,
        scratch.open("wb") as file,
        progress(target.name, response.length or download.megabytes * 10**6, in_bytes=True) as advance,
    ):
        while block := response.read(2**20):
            checksum.update(block)
            advance(file.write(block))
            if file.tell() > limit:
                raise ValueError(f"it is far larger than the {download.megabytes:,} MB expected")
        if response.length:
            raise ValueError("the connection broke before the end")
        if checksum.hexdigest() != expected:
            raise ValueError(f"its {algorithm} checksum is {checksum.hexdigest()}, not {expected}")

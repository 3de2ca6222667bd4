"""Where a copy's images come from: files, a download, another dataset or the generator."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fsbench.data import demo, download, ilsvrc, index, layouts, store
from fsbench.data.cards import Card
from fsbench.data.layouts.entry import UNNAMED_CLASSES, Entry
from fsbench.data.store import Dataset
from fsbench.errors import UserError


@dataclass(frozen=True)
class Source:
    place: str  # an absolute path, or a word for the other kinds
    signature: str  # changes whenever the images may have
    entries: Callable[[Path], Iterator[Entry]]  # given a scratch folder to unpack into


def files(path: Path, card: Card, place: Path) -> Source:
    layout = layouts.Layout(path, card)
    return Source(str(place), layout.signature(), layout.entries)


def generated() -> Source:
    return Source("generator", str(demo.REVISION), lambda scratch: demo.generate())


def downloaded(card: Card) -> Source:
    def entries(scratch: Path) -> Iterator[Entry]:
        download.fetch_all(card, downloads(card))
        yield from layouts.Layout(downloads(card), card).entries(scratch)

    return Source("download", "", entries)


def downloads(card: Card) -> Path:
    return store.home(card.name) / "downloads"


def derived(parent: Dataset) -> Source:
    def entries(scratch: Path) -> Iterator[Entry]:
        if UNNAMED_CLASSES in parent.differences:
            raise UserError(
                f"No variant can be made of this {parent.name}: its source does not name the classes."
            )
        remark = ilsvrc.OTHER_IMAGES if ilsvrc.OTHER_IMAGES in parent.differences else None
        rows = index.rows(parent.folder, "original, stem, origin, length, start, box")
        with (parent.folder / index.ORIGINALS).open("rb") as file:
            for label, stem, origin, length, start, box in rows:
                content = os.pread(file.fileno(), length, start)
                yield Entry(label, stem, origin, content, box=box and json.loads(box), remark=remark)

    return Source("parent", parent.fingerprint, entries)

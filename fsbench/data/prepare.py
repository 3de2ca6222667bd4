"""From a dataset's name or a user's path to a prepared copy."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock

from fsbench.data import demo, index, layouts, store
from fsbench.data.build import build
from fsbench.data.cards import cards
from fsbench.data.layouts.entry import Entry
from fsbench.data.store import Dataset
from fsbench.errors import UserError, unknown
from fsbench.files import replacing


def find(name_or_path: str | Path) -> Dataset:
    """The copy prepared last; it is prepared now if that needs nothing from the user."""
    return store.latest(str(name_or_path)) or prepare(str(name_or_path))


def prepare(name: str, source: str | Path | None = None) -> Dataset:
    if name not in cards():
        raise unknown("dataset", name, cards())
    card = cards()[name]
    if source is not None:
        entries = layouts.read(Path(source), card)
    elif card.parent:
        entries = entries_of(find(card.parent))
    elif name == "demo":
        entries = demo.generate()
    else:
        raise UserError(f"{name} is not prepared. {card.obtain}\nThen: fsbench prepare {name} --source PATH")
    home = store.home(name)
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / "lock"):
        staging = home / ".partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        dataset = build(staging, card, entries)
        manifest = {"format": store.FORMAT} | asdict(dataset)
        del manifest["folder"]
        (staging / store.MANIFEST).write_text(json.dumps(manifest))
        if not (home / dataset.fingerprint).exists():
            staging.rename(home / dataset.fingerprint)
        else:
            (staging / store.MANIFEST).replace(home / dataset.fingerprint / store.MANIFEST)
        shutil.rmtree(staging, ignore_errors=True)
        with replacing(home / "latest") as scratch:
            scratch.write_text(dataset.fingerprint)
    return store.load(name, dataset.fingerprint)


def entries_of(parent: Dataset) -> Iterator[Entry]:
    with (parent.folder / index.ORIGINALS).open("rb") as file:
        for label, stem, origin, length, start in index.rows(
            parent.folder, "original, stem, origin, length, start"
        ):
            yield Entry(label, stem, origin, os.pread(file.fileno(), length, start))

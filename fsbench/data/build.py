"""Turning a reader's entries into a copy."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

from fsbench.data import index
from fsbench.data.cards import SPLITS, Card
from fsbench.data.images import dimensions
from fsbench.data.layouts.entry import Entry
from fsbench.data.names import composed, identities, key, spellings
from fsbench.data.store import Dataset


def build(folder: Path, card: Card, entries: Iterable[Entry]) -> Dataset:
    with closing(sqlite3.connect(folder / index.INDEX)) as database, database:
        database.execute("CREATE TEMP TABLE found (original, stem, part, box, digest, start, length, origin)")
        database.executemany("INSERT INTO found VALUES (?,?,?,?,?,?,?,?)", pack(folder, card, entries))
        splits = card.class_splits() or dict(database.execute("SELECT DISTINCT original, part FROM found"))
        merged = {member: name for name, members in card.merge.items() for member in members}
        database.execute(index.SCHEMA)
        for original, stem, _, *rest in database.execute("SELECT * FROM found ORDER BY original, stem"):
            label = merged.get(original, original)
            for turns in range(4 if card.rotations else 1):
                turned = f"{label}/rot{90 * turns:03d}" if card.rotations else label
                row = (turned, stem, splits[original], original, turns, *rest)
                database.execute("INSERT INTO images VALUES (?,?,?,?,?,?,?,?,?,?)", row)
    aliases = card.class_names()
    whole = hashlib.sha256(json.dumps({"invert": card.invert}).encode())
    classes: dict[str, dict[str, Any]] = {}
    columns = "label, split, stem, digest, turns, box, original"
    for (label, split), group in groupby(index.rows(folder, columns), lambda row: row[:2]):
        rows = list(group)
        files = [
            [stem, digest.hex(), turns, box if card.crop else None]
            for _, _, stem, digest, turns, box, _ in rows
        ]
        whole.update(json.dumps([label, split, files]).encode())
        names = {name for row in rows for name in (row[-1], *aliases.get(row[-1], ()))}
        known = identities(names, card.classes or card.name)
        classes[label] = {"split": split, "images": len(rows), "identities": sorted(known)}
    total = sum(facts["images"] for facts in classes.values())
    with (folder / index.ORIGINALS).open("rb") as file:
        sample = list(index.rows(folder, "length, start"))[:: max(1, total // 256)]
        sizes = [dimensions(os.pread(file.fileno(), *place)) for place in sample]
    differences = list(card.differences)
    counts = {s: sum(f["images"] for f in classes.values() if f["split"] == s) for s in SPLITS}
    if card.images and any(counts[s] != card.images.get(s, 0) for s in SPLITS):
        differences.append(f"it has {total:,} images, not {sum(card.images.values()):,}")
    typical = sorted(map(min, sizes))[len(sizes) // 2]
    if typical < card.min_side:
        differences.append(f"its images were reduced to {typical} px")
    side = max(map(max, sizes))
    return Dataset(
        folder, card.name, whole.hexdigest()[:12], differences, side, card.crop, card.invert, [], classes
    )


def pack(folder: Path, card: Card, entries: Iterable[Entry]) -> Iterator[tuple]:
    known, wanted = spellings(card), card.class_splits()
    with (folder / index.ORIGINALS).open("wb") as file:
        for entry in entries:
            label = known.get(key(entry.label)) if known else composed(entry.label)
            if known and label not in wanted:
                continue
            content = entry.content or Path(entry.origin).read_bytes()
            digest = hashlib.sha256(content).digest()[:16]
            box = entry.box and json.dumps(entry.box)
            yield (
                label,
                composed(entry.stem),
                entry.part,
                box,
                digest,
                file.tell(),
                len(content),
                entry.origin,
            )
            file.write(content)

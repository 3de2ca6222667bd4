"""Turning a reader's entries into a copy: pack the files, index them, describe the result, decode it once."""

import hashlib
import json
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from fsbench.data import ilsvrc, index, store
from fsbench.data.cards import SPLITS, Card
from fsbench.data.images import UnreadableError, dimensions, read_bytes
from fsbench.data.layouts.entry import UNNAMED_CLASSES, Entry
from fsbench.data.names import key, name_identities, plain, spellings
from fsbench.data.pixels import UnreadableImagesError
from fsbench.data.progress import progress
from fsbench.data.store import Dataset
from fsbench.errors import UserError

Splitter = Callable[[list[tuple[str, str | None]]], dict[str, str]]
MEASURED = 256  # images, evenly spaced, whose sizes stand for the dataset's


@dataclass
class Builder:
    folder: Path  # empty, and of no meaning to anyone until it is renamed
    card: Card
    scope: str  # in which class names such as "17" mean something
    unreadable: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, None] = field(default_factory=dict)  # an ordered set of differences seen on the way

    def build(
        self, entries: Iterable[Entry], splitter: Splitter, size: int, skip_unreadable: bool
    ) -> Dataset:
        with closing(sqlite3.connect(self.folder / index.INDEX)) as database:
            database.executescript("PRAGMA journal_mode = OFF;" + index.SCHEMA)
            with database:
                self.fill_index(database, entries, splitter)
            while True:
                dataset = self.describe()
                fresh = {} if store.exists(dataset.name, dataset.fingerprint) else undecodable(dataset, size)
                self.unreadable |= fresh
                if self.unreadable and not skip_unreadable:
                    raise UnreadableImagesError(self.unreadable)
                if not fresh:
                    return dataset
                for array in self.folder.glob("*.npy"):
                    array.unlink()  # the stored side may change with the images that are left
                with database:
                    gone = json.dumps(list(fresh))
                    database.execute(
                        "DELETE FROM images WHERE origin IN (SELECT value FROM json_each(?))", [gone]
                    )

    def fill_index(self, database: sqlite3.Connection, entries: Iterable[Entry], splitter: Splitter) -> None:
        database.execute(
            "CREATE TEMP TABLE found (label, stem, digest, original, box, start, length, origin, part)"
        )
        database.executemany("INSERT INTO found VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", self.packed(entries))
        if self.card.training_part_only:
            # A class without a training part sits in a class split, not in the source's held-out images.
            database.execute(
                "DELETE FROM found WHERE part != 'train' "
                "AND label IN (SELECT label FROM found WHERE part IS NULL OR part = 'train')"
            )
        if not (parts := database.execute("SELECT DISTINCT original, part FROM found").fetchall()):
            raise UnreadableImagesError(self.unreadable)
        splits = splitter(parts)
        found = database.execute("SELECT * FROM found ORDER BY label, stem, digest")
        for label, group in groupby(found, itemgetter(0)):
            images = self.by_stem(label, list(group))
            for turns in range(4 if self.card.rotations else 1):
                turned = f"{label}/rot{90 * turns:03d}" if self.card.rotations else label
                database.executemany(
                    "INSERT INTO images VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    [
                        (turned, stem, splits[original], original, turns, box, digest, start, length, origin)
                        for stem, (_, _, digest, original, box, start, length, origin, _) in images.items()
                    ],
                )

    def packed(self, entries: Iterable[Entry]) -> Iterator[tuple[Any, ...]]:
        """Append each wanted file to the copy's originals, and yield its row."""
        card, known, wanted = self.card, spellings(self.card), self.card.class_splits()
        merged = {member: name for name, members in card.merge.items() for member in members}
        strangers: list[str] = []

        @cache
        def class_of(label: str) -> str | None:
            if card.numbered and not label.strip("0"):
                raise UserError(
                    f"The source numbers its classes from 0, and {card.title} from 1. Use their names."
                )
            if known and key(label) not in known:
                strangers.append(label)
            return plain(label) if not known else name if (name := known.get(key(label))) in wanted else None

        start = taken = 0
        with (self.folder / index.ORIGINALS).open("wb", 2**20) as file, progress("Reading images") as advance:
            for label, stem, origin, content, part, box, remark in entries:
                if (name := label if remark == UNNAMED_CLASSES else class_of(label)) is None:
                    continue
                if remark or (card.crop and not box):
                    self.remarks[remark or "its source has no bounding boxes, so fsbench did not crop it"] = (
                        None
                    )
                taken += 1
                try:
                    content = read_bytes(origin) if content is None else content
                except UnreadableError as reason:
                    self.unreadable[plain(origin)] = str(reason)
                    continue
                digest, corners = hashlib.sha256(content).digest()[:16], box and json.dumps(box)
                yield (
                    merged.get(name, name),
                    plain(stem),
                    digest,
                    name,
                    corners,
                    start,
                    len(content),
                    plain(origin),
                    part,
                )
                start += file.write(content)
                advance(1)
            file.flush()
            os.fsync(file.fileno())
        if not taken:
            seen = f" It has {', '.join(map(repr, strangers[:3]))}." if strangers else ""
            example = f" with classes such as {next(iter(wanted))!r}" if wanted else ""
            raise UserError(
                f"The source holds no image of {card.title}{example}.{seen} {card.obtain}".strip()
            )

    def by_stem(self, label: str, rows: list[Any]) -> dict[str, Any]:
        """One class's rows under the stems that they are stored by, whatever the layout was."""
        images: dict[str, Any] = {}
        for (stem, _), copies in groupby(rows, itemgetter(1, 2)):  # a file met twice is one image
            unique, number = stem, 1
            while unique in images:
                number += 1
                unique = f"{stem}~{number}"
            images[unique] = next(copies)
        if (
            self.card.ilsvrc_ranks
            and label in self.card.class_names()
            and (official := ilsvrc.in_rank_order(images))
        ):
            if ilsvrc.are_chosen(self.card, label, official):
                pairs = zip(ilsvrc.ranks(self.card, label), official, strict=True)
                return {ilsvrc.ranked_stem(label, rank): images[stem] for rank, stem in pairs}
            self.remarks[ilsvrc.OTHER_IMAGES] = None
        return dict(islice(images.items(), self.card.first_per_class))

    def describe(self) -> Dataset:
        card = self.card
        whole = hashlib.sha256(json.dumps({"invert": card.invert}).encode())
        classes: dict[str, dict[str, Any]] = {}
        contents: dict[str, dict[str, str]] = {}  # class -> its original classes -> a digest of their files
        columns = "label, split, stem, digest, turns, box, original"
        for (label, split), group in groupby(index.rows(self.folder, columns), itemgetter(0, 1)):
            rows = list(group)
            files = [[row[2], row[3].hex(), row[4], row[5] if card.crop else None] for row in rows]
            whole.update(json.dumps([label, split, files]).encode())
            classes[label] = {"split": split, "images": len(rows)}
            contents[label] = {
                original: hashlib.sha256(b"".join(sorted(row[3] for row in members))).hexdigest()[:16]
                for original, members in groupby(sorted(rows, key=itemgetter(6)), itemgetter(6))
            }
        originals = {original for members in contents.values() for original in members}
        named = name_identities(originals, card, self.scope)
        for label, members in contents.items():
            known = {
                f"files:{digest}" for digest in members.values()
            }  # these follow a folder that is renamed
            classes[label]["identities"] = sorted(known.union(*(named[original] for original in members)))

        counts: Counter[str] = Counter()
        for facts in classes.values():
            counts[facts["split"]] += facts["images"]
        if not counts:
            raise UnreadableImagesError(self.unreadable)
        sizes = self.sample_sizes(counts.total())
        typical_side = sorted(map(min, sizes))[len(sizes) // 2]
        return Dataset(
            folder=self.folder,
            name=card.name,
            fingerprint=whole.hexdigest()[:12],
            differences=self.differences(originals, counts, typical_side),
            max_side=max(map(max, sizes)),
            crop=card.crop,
            invert=card.invert,
            skipped=[f"{origin}: {reason}" for origin, reason in self.unreadable.items()],
            classes=classes,
        )

    def sample_sizes(self, total: int) -> list[tuple[int, int]]:
        places = islice(index.rows(self.folder, "length, start"), 0, None, max(1, total // MEASURED))
        with (self.folder / index.ORIGINALS).open("rb") as file:
            sizes = (dimensions(os.pread(file.fileno(), *place)) for place in places)
            return [size for size in sizes if size] or [(1, 1)]

    def differences(self, classes: set[str], counts: Counter[str], typical_side: int) -> list[str]:
        card = self.card
        found = [*card.differences, *self.remarks]
        if UNNAMED_CLASSES not in self.remarks and (absent := sorted(card.class_splits().keys() - classes)):
            found.append(f"it lacks {len(absent)} of {len(card.class_splits())} classes, such as {absent[0]}")
        if card.images and counts != Counter(card.images):
            here, published = (" / ".join(f"{n.get(s, 0):,}" for s in SPLITS) for n in (counts, card.images))
            found.append(f"its splits have {here} images, not {published}")
        if typical_side < card.min_side:
            found.append(f"its images were reduced to {typical_side} px")
        if self.unreadable:
            found.append(f"unreadable files were skipped ({len(self.unreadable):,})")
        return found


def undecodable(dataset: Dataset, size: int) -> dict[str, str]:
    """Decode every split, and return why each image that failed did so."""
    reasons: dict[str, str] = {}
    for split in SPLITS:
        try:
            dataset.decoded(split, size)
        except UnreadableImagesError as error:
            reasons |= error.reasons
    return reasons

"""Dataset cards: what a benchmark holds, how it is split, and where to get it. One TOML file each."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from fsbench.files import read_toml
from fsbench.paths import bundled

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Download:
    url: str
    checksum: str  # "sha256:..." or "md5:..."
    megabytes: int


@dataclass(frozen=True)
class Card:
    name: str
    title: str
    citation: str = ""
    terms: str = ""
    obtain: str = ""
    downloads: tuple[Download, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)  # merged into a run's settings
    parent: str | None = None  # a variant takes its parent's images, and every field that it does not set

    classes: str | None = None  # a list in datasets/classes/
    split: dict[str, str] = field(default_factory=dict)  # positions in that list, as "1-64 70 72-100:4"
    merge: dict[str, list[str]] = field(default_factory=dict)
    # The list's other names may stand for a class in a source, identify it in other datasets, or both.
    aliases_for: tuple[str, ...] = ("sources", "identities")
    numbered: bool = False  # a source may name a class by its position in the list, counted from 1
    ilsvrc_ranks: str | None = None  # a list in datasets/classes/ of the images to take from ILSVRC2012

    training_part_only: bool = False  # leave out the images that the source itself holds out
    first_per_class: int | None = None
    crop: bool = False  # to the bounding box
    invert: bool = False
    rotations: bool = False  # each right-angle turn is a class of its own

    # What a copy must match to count as the published benchmark.
    images: dict[str, int] = field(default_factory=dict)
    min_side: int = 0  # the least typical shorter side, in pixels
    differences: list[str] = field(default_factory=list)  # true of every copy

    def class_names(self) -> dict[str, list[str]]:
        """Each class, in the order of its list, with the other names that it goes by."""
        return class_list(self.classes) if self.classes else {}

    def class_splits(self) -> dict[str, str]:
        """The split of each class that the benchmark uses."""
        names = list(self.class_names())
        return {names[n - 1]: split for split, ranges in self.split.items() for n in positions(ranges)}


@cache
def class_list(name: str) -> dict[str, list[str]]:
    """A file of lines `class | fact | fact`."""
    lines = bundled(f"datasets/classes/{name}.txt").read_text(encoding="utf-8").splitlines()
    rows = (line.split(" | ") for line in lines if not line.startswith("#"))
    return {label: facts for label, *facts in rows}


def positions(ranges: str) -> list[int]:
    """`"1-3 7 10-18:4"` is 1, 2, 3, 7, 10, 14, 18."""
    numbers: list[int] = []
    for text in ranges.split():
        span, _, step = text.partition(":")
        first, _, last = span.partition("-")
        numbers += range(int(first), int(last or first) + 1, int(step or 1))
    return numbers


@cache
def cards() -> dict[str, Card]:
    tables = {path.stem: read_toml(path) for path in bundled("datasets").glob("*.toml")}

    def card(name: str) -> Card:
        table: dict[str, Any] = tables[name] | {"name": name}
        if "downloads" in table:
            table["downloads"] = tuple(Download(**download) for download in table["downloads"])
        return replace(card(table["parent"]), **table) if "parent" in table else Card(**table)

    return {name: card(name) for name in sorted(tables)}

"""Prepared copies of datasets.

A copy is the folder `stores/<name>/<fingerprint>`. It holds the source's image files, so it outlives its source,
and gains one array for each split and resolution that is asked for.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from fsbench.data import index
from fsbench.data.cards import SPLITS, cards
from fsbench.data.pixels import write_pixels
from fsbench.errors import UserError, unknown
from fsbench.paths import data_root

FORMAT = 1
MANIFEST = "manifest.json"


@dataclass(frozen=True, eq=False)
class Split:
    """Rows are sorted by class, then by stem."""

    images: np.ndarray  # uint8 [n, side, side, 3], a read-only memory map
    labels: np.ndarray  # int64 [n], positions in `classes`
    classes: list[str]
    stems: list[str]


@dataclass(frozen=True)
class Dataset:
    folder: Path
    name: str
    fingerprint: str  # of the image files, their names, classes and splits; not of a resolution
    differences: list[str]  # from the published benchmark
    max_side: int  # of the source's images: nothing is stored larger
    crop: bool
    invert: bool
    skipped: list[str] = field(repr=False)  # unreadable files that were left out on request
    classes: dict[str, dict[str, Any]] = field(repr=False)  # name -> split, images, identities

    @property
    def benchmark(self) -> bool:
        return not self.differences

    @property
    def settings(self) -> dict[str, Any]:
        return cards()[self.name].settings if self.name in cards() else {}

    def counts(self, split: str) -> dict[str, int]:
        return {name: facts["images"] for name, facts in self._classes(split).items()}

    def identities(self, split: str) -> dict[str, set[str]]:
        """Two classes, of any two datasets, are the same class or overlap if their sets intersect."""
        return {name: set(facts["identities"]) for name, facts in self._classes(split).items()}

    def original_classes(self, split: str) -> list[str]:
        """For each row of the split, its class before any merging or turning."""
        return [original for (original,) in index.rows(self.folder, "original", split)]

    def split(self, name: str, size: int) -> Split:
        """`train`, `val`, `test` or `all`, at `size` pixels or the source's own if that is less."""
        counts = self.counts(name)
        return Split(
            images=np.load(self.decoded(name, size), mmap_mode="r"),
            labels=np.repeat(np.arange(len(counts), dtype=np.int64), list(counts.values())),
            classes=list(counts),
            stems=[stem for (stem,) in index.rows(self.folder, "stem", name)],
        )

    def decoded(self, split: str, size: int) -> Path:
        """The split's array file. The first job to ask writes it, while the others wait."""
        side = min(size, self.max_side)
        path = self.folder / f"{split}-{side}.npy"
        if not path.exists():
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    count = sum(self.counts(split).values())
                    write_pixels(self.folder, split, count, side, crop=self.crop, invert=self.invert)
        return path

    def _classes(self, split: str) -> dict[str, dict[str, Any]]:
        if split not in (*SPLITS, "all"):
            raise unknown("split", split, (*SPLITS, "all"))
        return {name: facts for name, facts in self.classes.items() if split in (facts["split"], "all")}


def home(name: str) -> Path:
    """The folder of all copies of a dataset."""
    return data_root() / "stores" / name


def read_versioned(path: Path) -> dict[str, Any]:
    facts = json.loads(path.read_text(encoding="utf-8"))
    if facts.pop("format") > FORMAT:
        raise UserError(
            f"{path} was written by a newer fsbench. Upgrade, or set FSBENCH_DATA to another folder."
        )
    return facts


def load(name: str, fingerprint: str) -> Dataset:
    """Exactly that copy, whatever has been prepared since."""
    folder = home(name) / fingerprint
    if not (folder / MANIFEST).exists():
        raise UserError(
            f"There is no copy {fingerprint} of {name} in {data_root()}. Set FSBENCH_DATA to the folder that has it, "
            f"or prepare the same images again: fsbench prepare {name} --source PATH"
        )
    return Dataset(folder, **read_versioned(folder / MANIFEST))


def latest(name: str) -> Dataset | None:
    """The copy prepared last, if there is one."""
    pointer = home(name) / "latest"
    if pointer.exists() and (home(name) / (fingerprint := pointer.read_text()) / MANIFEST).exists():
        return load(name, fingerprint)
    return None

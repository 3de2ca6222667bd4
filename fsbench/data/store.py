"""Prepared copies of datasets.

A copy is the folder `stores/<name>/<fingerprint>`. It holds the source's image files, so it outlives its
source, and gains one array for each split and resolution that is asked for.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsbench.data import index
from fsbench.data.cards import SPLITS, cards
from fsbench.errors import UserError, unknown
from fsbench.files import replacing
from fsbench.paths import data_root

if TYPE_CHECKING:  # listing what is prepared must not wait for NumPy
    import numpy as np

FORMAT = 1
MANIFEST = "manifest.json"
LATEST = "latest.json"


@dataclass(frozen=True, eq=False)
class Split:
    """Rows are sorted by class, then by stem."""

    images: "np.ndarray"  # uint8 [n, side, side, 3], a read-only memory map
    labels: "np.ndarray"  # int64 [n], positions in `classes`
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
    settings: dict[str, Any] = field(default_factory=dict)  # the card's

    @property
    def benchmark(self) -> bool:
        return not self.differences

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
        import numpy as np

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
            from fsbench.data.pixels import write_pixels

            with writing(path.with_suffix(".lock")):
                for left_by_a_killed_job in self.folder.glob(f".partial-*-{path.name}"):
                    left_by_a_killed_job.unlink()
                if not path.exists():
                    count = sum(self.counts(split).values())
                    write_pixels(path, split, count, side, crop=self.crop, invert=self.invert)
        return path

    def _classes(self, split: str) -> dict[str, dict[str, Any]]:
        if split not in (*SPLITS, "all"):
            raise unknown("split", split, (*SPLITS, "all"))
        return {name: facts for name, facts in self.classes.items() if split in (facts["split"], "all")}


def load(name: str, fingerprint: str) -> Dataset:
    """Exactly that copy, whatever has been prepared since."""
    folder = home(name) / fingerprint
    if (manifest := read_facts(folder / MANIFEST)) is None:
        raise UserError(
            f"There is no copy {fingerprint} of {name} in {data_root()}. Set FSBENCH_DATA to the folder that "
            f"has it, or prepare the same images again: fsbench prepare {name} --source PATH"
        )
    return Dataset(folder, **manifest, settings=cards()[name].settings if name in cards() else {})


def latest(name: str) -> Dataset | None:
    """The copy prepared last, if there is one. Unlike `prepare.find`, this never prepares."""
    receipt = read_facts(home(name) / LATEST)
    return load(name, receipt["fingerprint"]) if receipt and exists(name, receipt["fingerprint"]) else None


def prepared_names() -> list[str]:
    return sorted(path.parent.name for path in home("").glob(f"*/{LATEST}"))


def home(name: str) -> Path:
    """The folder of all copies of a dataset."""
    return data_root() / "stores" / name


def exists(name: str, fingerprint: str) -> bool:
    return (home(name) / fingerprint / MANIFEST).exists()


def save_manifest(dataset: Dataset, folder: Path) -> None:
    facts = {name: value for name, value in vars(dataset).items() if name not in ("folder", "settings")}
    write_facts(folder / MANIFEST, facts)


def write_facts(path: Path, facts: dict[str, Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps({"format": FORMAT} | facts))


def read_facts(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        facts = json.loads(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is damaged. Delete {path.parent} and prepare the dataset again.") from None
    if facts.pop("format") > FORMAT:
        raise UserError(f"{path} is from a newer fsbench. Upgrade, or set FSBENCH_DATA to another folder.")
    return facts


@contextmanager
def writing(lock: Path) -> Iterator[None]:
    """One job at a time, with a full or read-only disk reported as such."""
    from filelock import FileLock

    try:
        with FileLock(lock):
            yield
    except (OSError, sqlite3.OperationalError) as error:
        if not Path(getattr(error, "filename", None) or lock).is_relative_to(data_root()):
            raise UserError(f"Cannot prepare the dataset: {error}.") from None
        raise UserError(
            f"Cannot write to {data_root()}: {error}. Make room, or set FSBENCH_DATA to another folder."
        ) from None

"""A survey of a source folder: where its images are, and which files may describe them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from fsbench.data.images import SUFFIXES
from fsbench.errors import UserError
from fsbench.paths import data_root, results_root

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
DOCUMENTS = (".csv", ".tsv", ".json", ".mat", ".pkl", ".pickle", ".npz", ".parquet", *ARCHIVES)
DOCUMENT_NAMES = ("images.txt", "bounding_boxes.txt", "meta", "train", "test")  # CUB's and CIFAR-100's


def is_litter(name: str) -> bool:
    """What operating systems and tools leave behind."""
    return name.startswith((".", "~$")) or name in ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "lost+found")


def image_names(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        names = [
            entry.name for entry in entries if entry.name.lower().endswith(SUFFIXES) and not entry.is_dir()
        ]
    return sorted(name for name in names if not is_litter(name))


def shared_steps(paths: Iterable[Sequence[str]]) -> int:
    """How many leading steps all the paths have in common."""
    return len(list(takewhile(lambda steps: len(set(steps)) == 1, zip(*paths, strict=False))))


@dataclass
class Tree:
    """Names of images are not kept, so memory grows with the folders only."""

    folders: dict[Path, tuple[str, ...]] = field(
        default_factory=dict
    )  # those with images: their steps from the top
    documents: dict[Path, tuple[str, ...]] = field(default_factory=dict)

    def add(self, folder: Path, steps: tuple[str, ...] = (), above: frozenset[Path] = frozenset()) -> None:
        if (real := folder.resolve()) in above or (above and real in (data_root(), results_root())):
            return  # a link that loops, or fsbench's own output
        others, has_images = [], False
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.lower().endswith(SUFFIXES) and not entry.is_dir():
                        has_images = has_images or not is_litter(entry.name)
                    elif not is_litter(entry.name):
                        others.append(entry)
        except OSError as error:
            raise UserError(f"Cannot read {folder}: {error.strerror}.") from None
        if has_images:
            self.folders[folder] = steps
        for entry in sorted(others, key=lambda entry: entry.name):
            path = folder / entry.name
            if entry.is_symlink() and not path.exists():
                raise UserError(
                    f"{path} is a link to {path.readlink()}, which does not exist. Mend or remove it."
                )
            if entry.is_dir():
                self.add(path, (*steps, entry.name), above | {real})
            elif entry.name.lower().endswith(DOCUMENTS) or entry.name in DOCUMENT_NAMES:
                self.documents[path] = steps

    def ending(self, *endings: str) -> list[Path]:
        return [path for path in self.documents if path.name.lower().endswith(endings)]

    def named(self, name: str) -> Path | None:
        return next((path for path in self.documents if path.name == name), None)

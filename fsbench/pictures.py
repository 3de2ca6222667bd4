"""Finds and decodes a user's own image files, as a store would."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from fsbench.data import images
from fsbench.data.layouts.tree import Tree, image_names, is_litter
from fsbench.data.pixels import in_threads
from fsbench.errors import UserError

Paths = str | Path | Iterable[str | Path]
Support = str | Path | Mapping[str, Paths]

log = logging.getLogger(__name__)


def image_files(paths: Paths) -> list[Path]:
    """The files named, and the images anywhere under the folders named."""
    files = []
    for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
        if (path := path.expanduser()).is_dir():
            tree = Tree()
            tree.add(path)
            if not tree.folders:
                raise UserError(f"There are no images in {path}.")
            files += [folder / name for folder in tree.folders for name in image_names(folder)]
        elif path.exists():
            files.append(path)
        else:
            raise UserError(f"There is no file or folder {path}.")
    return files


def examples(support: Support) -> dict[str, list[Path]]:
    """The files of each class, from a folder of class folders or from {class: files}."""
    if isinstance(support, Mapping):
        classes = {str(name): image_files(paths) for name, paths in support.items()}
        if empty := [name for name, files in classes.items() if not files]:
            raise UserError(f"The class {empty[0]!r} has no examples.")
        if len(classes) < 2:
            raise UserError("The support needs examples of at least two classes.")
        return classes
    root = Path(support).expanduser()
    inside = sorted(path for path in root.glob("*") if path.is_dir() and not is_litter(path.name))
    if len(inside) < 2:
        found = f"has only {inside[0].name}" if inside else "has none" if root.is_dir() else "is no folder"
        raise UserError(
            "--support takes a folder that holds one folder of examples for each class, as in "
            f"birds/robin/1.jpg and birds/wren/1.jpg. {root} {found}."
        )
    if image_names(root):
        log.warning("The images directly in %s belong to no class and are not used as examples.", root)
    return {folder.name: image_files(folder) for folder in inside}


def decoded(
    files: Sequence[Path], side: int, invert: bool, batch: int
) -> Iterator[list[tuple[Path, np.ndarray | UserError]]]:
    """Batches of files, each with its uint8 [side, side, 3] or the reason why it has none."""

    def load(path: Path) -> np.ndarray | UserError:
        try:
            pixels = images.load(path, side)
        except UserError as error:
            return error
        return ~pixels if invert else pixels

    batches = (files[start : start + batch] for start in range(0, len(files), batch))
    return in_threads(lambda some: [(path, load(path)) for path in some], batches)

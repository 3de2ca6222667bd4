"""Readers for the layouts in which datasets are passed around."""

import os
from collections.abc import Iterator
from pathlib import Path

from fsbench.data.cards import Card
from fsbench.data.images import SUFFIXES
from fsbench.data.layouts.entry import Entry
from fsbench.data.names import key, spellings


def read(source: Path, card: Card) -> Iterator[Entry]:
    if (source / "devkit").is_dir():
        from scipy.io import loadmat

        names = loadmat(source / "devkit/cars_meta.mat", squeeze_me=True)["class_names"]
        for row in loadmat(source / "devkit/cars_train_annos.mat", squeeze_me=True)["annotations"]:
            path = source / "cars_train" / row["fname"]
            yield Entry(names[row["class"] - 1], path.stem, str(path))
        return
    known = spellings(card)
    for folder, _, files in os.walk(source):
        label = Path(folder).name
        if known and key(label) not in known:
            label = "/".join(Path(folder).parts[-2:])
        for name in sorted(files):
            if name.lower().endswith(SUFFIXES):
                yield Entry(label, name.rpartition(".")[0], f"{folder}/{name}")

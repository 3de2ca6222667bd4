"""What to look at before trusting a dataset: duplicates across splits, and the pictures themselves."""

import json
import os
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from fsbench.data import index
from fsbench.data.cards import SPLITS
from fsbench.data.images import decode
from fsbench.data.store import Dataset

TILE, COLUMNS, CLASSES_PER_SPLIT, CAPTION = 84, 10, 6, 16


class Place(NamedTuple):
    split: str
    label: str
    stem: str


def duplicates(dataset: Dataset) -> list[list[Place]]:
    """Groups of identical files that occur in more than one split."""
    rows = index.query(
        dataset.folder,
        """
        SELECT digest, split, original, stem FROM images
        WHERE turns = 0
          AND digest IN (SELECT digest FROM images GROUP BY digest HAVING min(split) != max(split))
        ORDER BY digest, label, stem
        """,
    )
    return sorted([Place(*row[1:]) for row in group] for _, group in groupby(rows, itemgetter(0)))


def contact_sheet(dataset: Dataset) -> Image.Image:
    """A row of images, as training sees them, for each of a few classes of each split."""
    shown = [
        (split, name) for split in SPLITS for name in spread(list(dataset.counts(split)), CLASSES_PER_SPLIT)
    ]
    sheet = Image.new("RGB", (COLUMNS * TILE, len(shown) * (TILE + CAPTION)), "white")
    with (dataset.folder / index.ORIGINALS).open("rb") as file:
        for row, (split, name) in enumerate(shown):
            top = row * (TILE + CAPTION)
            ImageDraw.Draw(sheet).text((2, top + 2), f"{split}: {name}", "black")
            sql = "SELECT length, start, box, turns FROM images WHERE label = ? ORDER BY stem"
            images = spread(list(index.query(dataset.folder, sql, name)), COLUMNS)
            for column, (length, start, box, turns) in enumerate(images):
                content = os.pread(file.fileno(), length, start)
                pixels = decode(content, TILE, json.loads(box) if dataset.crop and box else None)
                tile = Image.fromarray(np.rot90(pixels, turns))
                sheet.paste(ImageOps.invert(tile) if dataset.invert else tile, (column * TILE, top + CAPTION))
    return sheet


def spread(items: list, count: int) -> list:
    count = min(count, len(items))
    return [items[position * len(items) // count] for position in range(count)]

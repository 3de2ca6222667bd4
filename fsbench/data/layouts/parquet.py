"""Hugging Face parquet files."""

import json
from collections.abc import Iterator
from pathlib import Path

from fsbench.data.layouts.entry import Entry, stem_of
from fsbench.data.names import SPLIT_WORDS, split_in
from fsbench.errors import UserError

IMAGE = ("image", "img", "jpg", "png")
LABEL = ("fine_label", "label", "labels", "class", "cls")


def read(paths: list[Path]) -> Iterator[Entry]:
    import pyarrow

    # Repositories add corrupted test sets (contrast, pixelate...) beside the real splits.
    for path in [path for path in paths if part_of(path)] or paths:
        try:
            yield from read_file(path)
        except (pyarrow.ArrowException, OSError) as error:
            raise UserError(f"Cannot read {path}: {error} If it came by git, run `git lfs pull`.") from None


def part_of(path: Path) -> str | None:
    return split_in(path.stem) or SPLIT_WORDS.get(path.parent.name.lower())


def read_file(path: Path) -> Iterator[Entry]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    schema, part = file.schema_arrow, part_of(path)
    image_column, label_column = (
        next((n for n in names if n in schema.names), None) for names in (IMAGE, LABEL)
    )
    if image_column is None or label_column is None:
        raise UserError(f"{path} needs the columns image and label. It has {', '.join(schema.names)}.")
    features = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    names = dict(enumerate(features.get(label_column, {}).get("names", ())))
    batches = file.iter_batches(64, columns=[image_column, label_column])
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        image, label = row[image_column], row[label_column]
        if label in (None, -1):  # how Hugging Face marks an image without a label
            continue
        content, name = (image["bytes"], image["path"]) if isinstance(image, dict) else (image, None)
        if not isinstance(content, bytes):
            raise UserError(
                f"{path}, row {number}, holds no image data. Give the folder of the images instead."
            )
        stem = stem_of(name) if name else f"{path.stem}-{number:07d}"
        yield Entry(str(names.get(label, label)), stem, f"{path}, row {number}", content, part)

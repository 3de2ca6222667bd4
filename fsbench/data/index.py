"""The table of a copy's images. It is SQLite so that sorting a million rows takes disk and not memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

INDEX = "index.sqlite"
ORIGINALS = "originals.bin"  # the source's image files, end to end and unchanged

SCHEMA = """
CREATE TABLE images (
    label TEXT, stem TEXT, split TEXT,
    original TEXT,  -- the class before merging and turning
    turns INTEGER,  -- right angles, anticlockwise
    box TEXT,       -- JSON, where the source has one
    digest BLOB, start INTEGER, length INTEGER,  -- of the file in originals.bin
    origin TEXT,    -- where the source had it, for messages
    PRIMARY KEY (label, stem)
) WITHOUT ROWID
"""


def query(folder: Path, sql: str, *values: object) -> Iterator[Any]:
    # Immutable: no locks are taken, which network file systems often lack.
    with closing(sqlite3.connect(f"{(folder / INDEX).as_uri()}?immutable=1", uri=True)) as database:
        yield from database.execute(sql, values)


def rows(folder: Path, columns: str, split: str = "all") -> Iterator[Any]:
    """Some columns of a split, in the order of its images."""
    return query(
        folder, f"SELECT {columns} FROM images WHERE ? IN (split, 'all') ORDER BY label, stem", split
    )

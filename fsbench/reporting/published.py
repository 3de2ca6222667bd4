"""Numbers quoted from papers."""

from dataclasses import dataclass
from functools import cache

from fsbench.files import read_toml
from fsbench.paths import bundled


@dataclass(frozen=True)
class Quote:
    row: str
    values: list[str]  # as printed, one for each column of the table
    source: str
    backbone: str | None = None
    image_size: int | None = None
    comparable: bool = True


@dataclass(frozen=True)
class Published:
    quotes: list[Quote]
    notes: list[str]


@cache
def published(table: str) -> Published:
    values = read_toml(bundled("results/published.toml"))[table]
    return Published([Quote(**quote) for quote in values["quotes"]], values["notes"])

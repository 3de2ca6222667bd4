"""Reads a set laid out as Oxford5k and Paris6k are (Philbin et al. 2007, 2008). It needs no torch.

Anywhere under one folder lie the images and, for each query, NAME_query.txt (an image and a box in it)
with NAME_good.txt, NAME_ok.txt and NAME_junk.txt (an image on each line).
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsbench.data.images import Box
from fsbench.data.layouts.tree import Tree, image_names, is_litter
from fsbench.data.own import name_for
from fsbench.data.prepare import absolute, card_named
from fsbench.errors import UserError
from fsbench.files import digest
from fsbench.overrides import nest
from fsbench.records import Record, Score, Source

_QUERY = "_query.txt"
_QUERY_LINE = re.compile(r"(?:oxc1_)?(.+?)" + r"\s+(-?\d+\.?\d*)" * 4)  # Oxford's image files lack the prefix


@dataclass(frozen=True)
class Query:
    image: str
    box: Box
    positives: list[str]  # good and ok
    junk: list[str]  # neither right nor wrong


@dataclass(frozen=True)
class Landmarks:
    """Stands where a `Test` does in an evaluation."""

    data: Source
    images: dict[str, Path]  # by stem
    queries: list[Query]

    def scores_in(self, record: Record) -> list[Score]:
        return []

    def retrieval_in(self, record: Record) -> list[dict[str, Any]]:
        return [entry for entry in record.retrieval if entry["retrieval_id"] == self.data.fingerprint]

    def is_done(self, record: Record) -> bool:
        return bool(self.retrieval_in(record))


def find_landmarks(dataset: object, settings: Mapping[str, Any] | None) -> Landmarks | None:
    """The set at that path, if retrieval is asked for and the path holds query files."""
    test = nest(settings or {}).get("test")
    if not (isinstance(test, dict) and test.pop("retrieval", False)):
        return None
    if not isinstance(dataset, str | Path) or card_named(dataset):
        return None
    folder = absolute(dataset)
    found = sorted(folder.rglob(f"*{_QUERY}"))
    query_files = [path for path in found if not any(map(is_litter, path.relative_to(folder).parts))]
    if query_files and test:
        raise UserError(f"{folder} has queries of its own, so test.{min(test)} does not apply to it.")
    return read(folder, query_files) if query_files else None


def read(folder: Path, query_files: list[Path]) -> Landmarks:
    tree, images = Tree(), dict[str, Path]()
    tree.add(folder)
    for path in (place / name for place in tree.folders for name in image_names(place)):
        if images.setdefault(path.stem, path) != path:
            raise UserError(f"The lists cannot tell {path} from {images[path.stem]}. Rename or remove one.")
    images = dict(sorted(images.items()))
    queries = [_read_query(path, images) for path in query_files]
    contents = {stem: hashlib.sha256(path.read_bytes()).hexdigest() for stem, path in images.items()}
    source = Source(
        name=name_for(folder),
        fingerprint=digest([contents, [vars(query) for query in queries]]),
        benchmark=False,
        differences=["its images are squashed to the model's own size, and descriptors are not whitened"],
    )
    return Landmarks(source, images, queries)


def _read_query(path: Path, images: dict[str, Path]) -> Query:
    def known(name: str, listed_in: Path) -> str:
        if (stem := name if name in images else Path(name).stem) not in images:
            raise UserError(f"{listed_in} names the image {name!r}, which is not in the dataset's folder.")
        return stem

    def listed(*grades: str) -> set[str]:
        lists = [path.with_name(f"{path.name.removesuffix(_QUERY)}_{grade}.txt") for grade in grades]
        return {known(name, each) for each in lists for name in _lines(each)}

    if not (match := _QUERY_LINE.fullmatch("\n".join(_lines(path)))):
        raise UserError(f"{path} must hold one line: an image's name, then left, top, right and bottom.")
    left, top, right, bottom = map(float, match.groups()[1:])
    if right - left < 1 or bottom - top < 1:
        raise UserError(
            f"The box in {path} is empty. Its numbers are left, top, right and bottom, in pixels."
        )
    positives, junk = listed("good", "ok"), listed("junk")
    if not positives:
        raise UserError(f"{path} has no good or ok image, so its precision is undefined. Remove the query.")
    if both := positives & junk:
        raise UserError(f"The lists of {path} call {min(both)!r} both right and junk. Keep it in one.")
    return Query(known(match[1], path), (left, top, right, bottom), sorted(positives), sorted(junk))


def _lines(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        raise UserError(f"{path} is missing. Each query needs good, ok and junk lists, even empty.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None
    return [line.strip() for line in lines if line.strip()]

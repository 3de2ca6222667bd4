"""Lists of images and labels: CSV files (Ravi, LibFewShot, DN4, users' own) and CloserLook's JSON."""

import csv
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fsbench.data import ilsvrc
from fsbench.data.images import SUFFIXES
from fsbench.data.layouts.entry import Entry, stem_of
from fsbench.data.layouts.tree import Tree, image_names, shared_steps
from fsbench.data.names import SPLIT_WORDS, key, split_in
from fsbench.errors import UserError

# Headings as `key` spells them, the likelier first.
PATH = (
    "path",
    "filepath",
    "filepaths",
    "imagepath",
    "imgpath",
    "filename",
    "file",
    "imagefile",
    "imagename",
    "image",
    "img",
    "imageid",
)
LABEL = ("label", "class", "classname", "labelname", "labels", "category", "species", "target")
SPLIT = ("split", "set", "subset", "partition")
HEADER_LINES = 20  # within which the header is looked for, below any title


class Header(NamedTuple):
    delimiter: str
    line: int  # 0 if the file has no header
    width: int
    path: int
    label: int
    split: int | None


def is_list(path: Path) -> bool:
    if path.suffix.lower() != ".json":
        return header_of(path) is not None
    return split_in(path.stem) is not None and b"image_names" in path.read_bytes().replace(b"\0", b"")


def read(paths: list[Path], tree: Callable[[], Tree]) -> Iterator[Entry]:
    finder = Finder(tree)
    labels: dict[str, str] = {}
    for path in paths:
        folder, named_part = str(path.parent), split_in(path.stem)
        for written, label, part in (json_rows if path.suffix.lower() == ".json" else csv_rows)(path):
            written = written.replace("\\", "/")
            file = finder.find(written, label, folder, path.stem)
            if labels.setdefault(file, label) != label:
                raise UserError(
                    f"{path} lists {written} as {label!r}, but it is also listed as {labels[file]!r}."
                )
            yield Entry(label, stem_of(written), file, None, part or named_part)


def refuse_other_classes(paths: list[Path], folders: set[str]) -> None:
    """Folders such as `batch1` and `batch2` are no classes if a list beside them has the labels."""
    names = {key(label.rpartition("/")[2]) for label in folders}
    for path in paths:
        try:
            labels = {key(label) for _, label, _ in csv_rows(path)}
        except UserError:  # some other table
            continue
        if labels and labels.isdisjoint(names) and len(labels) != len(folders):  # else: their numbers
            raise UserError(
                f"{path} has other classes than the folders, such as {min(folders)!r}. Give that file to "
                "use its labels, or move it away to use the folders."
            )


def header_of(path: Path) -> Header | None:
    # Loosely decoded: a file in another encoding is then recognised, and refused for that reason.
    with path.open(encoding="utf-8-sig", errors="ignore") as file:
        lines = [line.replace("\0", "")[:10_000] for line in islice(file, HEADER_LINES)]
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            cells = [
                cell.strip()
                for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            keys = list(map(key, cells))
            file_at, label_at, split_at = (
                next((keys.index(word) for word in words if word in keys), None)
                for words in (PATH, LABEL, SPLIT)
            )
            if file_at is not None and label_at is not None:
                if repeated := next(
                    (cells[at] for at in (file_at, label_at) if keys.count(keys[at]) > 1), None
                ):
                    raise UserError(
                        f"{path} has two columns named {repeated!r}. Rename the one not to be used."
                    )
                width = max(at for at, cell in enumerate(cells) if cell) + 1
                return Header(delimiter, number + 1, width, file_at, label_at, split_at)
            if (
                len(cells) == 2
                and cells[0].lower().endswith(SUFFIXES)
                and not any(map(str.strip, lines[:number]))
            ):
                return Header(delimiter, 0, 2, 0, 1, None)
    return None


def csv_rows(path: Path) -> Iterator[tuple[str, str, str | None]]:
    if (header := header_of(path)) is None:
        raise UserError(
            f"{path} has no header line with the columns path and label. Add one, or rename them."
        )
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(
                islice(file, header.line, None),
                delimiter=header.delimiter,
                skipinitialspace=True,
                strict=True,
            )
            for row in reader:
                cells = [cell.strip() for cell in row] + [""] * (header.width - len(row))
                if not any(cells):
                    continue
                written, label = cells[header.path], cells[header.label]
                word = "" if header.split is None else cells[header.split]
                fault = None
                if "\0" in written + label:
                    raise UnicodeError
                if not written or not label:
                    fault = "it needs both a path and a label"
                elif "\n" in written + label:
                    fault = "a path or label spans lines. Check its quotes"
                elif any(cells[header.width :]) and header.width - 1 in (header.label, header.path):
                    fault = (
                        f"it has more columns than the header. Quote a value that holds {header.delimiter!r}"
                    )
                elif word and word.lower() not in SPLIT_WORDS:
                    fault = f"the split {word!r} is not train, val or test"
                if fault:
                    raise UserError(f"{path}, line {header.line + reader.line_num}: {fault}.")
                yield written, label, SPLIT_WORDS.get(word.lower())
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from None
    except csv.Error as error:
        raise UserError(f"{path}, line {header.line + reader.line_num}: {error}. Check its quotes.") from None


def json_rows(path: Path) -> Iterator[tuple[str, str, None]]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid UTF-8 JSON: {error}") from None
    try:
        names = dict(enumerate(content["label_names"]))
        for written, number in zip(content["image_names"], content["image_labels"], strict=True):
            yield written.strip(), str(names[number]).strip(), None
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UserError(
            f"{path} must hold three lists: label_names, image_names, and for each image its position in "
            "label_names, counted from 0, as image_labels."
        ) from None


class Finder:
    """Finds a file that a list names without its folder, or by its path on another machine."""

    def __init__(self, tree: Callable[[], Tree]) -> None:
        self.tree = tree
        self.in_rank_order = lru_cache(4)(lambda folder: ilsvrc.in_rank_order(image_names(folder)))
        self.key = cache(key)

    @cached_property
    def folders(self) -> dict[str, list[Path]]:
        by_name = defaultdict(list)
        for folder in self.tree().folders:
            by_name[key(folder.name)].append(folder)
        return by_name

    def find(self, written: str, label: str, beside: str, list_name: str) -> str:
        literal = os.path.normpath(os.path.join(beside, written))  # noqa: PTH118 (a Path costs more than the look-up)
        for path in (literal, f"{beside}/images/{written}"):
            if os.path.lexists(path):
                return path
        *steps, name = written.split("/")
        if steps and Path(literal).parent.is_dir():
            homes = []  # the file is missing, and its namesake elsewhere is another image
        elif steps:
            homes = self.folders.get(self.key(steps[-1]), [])
        else:
            flat = (
                [folder for group in self.folders.values() for folder in group]
                if len(self.folders) < 4
                else []
            )
            homes = self.folders.get(self.key(label)) or self.folders.get(self.key(list_name)) or flat

        def agreement(folder: Path) -> int:
            wanted = steps or [list_name, folder.name]
            return shared_steps([folder.parts[::-1], wanted[::-1]])

        matches = sorted(
            (folder for folder in homes if (folder / name).exists()), key=agreement, reverse=True
        )
        if len(matches) > 1 and agreement(matches[0]) == agreement(matches[1]):
            raise UserError(f"{written} may be in {matches[0]} or in {matches[1]}. List it with its folder.")
        if matches:
            return str(matches[0] / name)
        if ranked := ilsvrc.RANKED.fullmatch(name):
            for folder in self.folders.get(ranked[1], []):
                if 0 < int(ranked[2]) <= len(names := self.in_rank_order(folder)):
                    return str(folder / names[int(ranked[2]) - 1])
        return literal

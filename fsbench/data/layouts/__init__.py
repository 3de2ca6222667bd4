"""Readers for the layouts in which datasets are passed around, and the choice between them."""

import hashlib
import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain
from pathlib import Path, PurePosixPath

from fsbench.data.cards import Card
from fsbench.data.layouts import folders, lists, official, parquet, pickles
from fsbench.data.layouts.archives import Unpacker
from fsbench.data.layouts.entry import Entry
from fsbench.data.layouts.tree import ARCHIVES, DOCUMENTS, Tree, image_names, is_litter
from fsbench.data.names import SPLIT_WORDS, key, spellings, split_in
from fsbench.errors import UserError

LISTS = (".csv", ".tsv", ".json")
MAX_PREVIEWS = 9
NESTING = 3  # archives within archives; ILSVRC2012 has two levels
CLASS_ID = re.compile(r"n\d{8}|\d{4}")  # ImageNet's and iNaturalist's


class Layout:
    """A folder, an archive, or one list or data file."""

    def __init__(self, source: Path, card: Card) -> None:
        self.source, self.card, self.tree = source, card, Tree()
        if source.is_dir():
            self.tree.add(source)
            self.drop_previews()
        elif not source.is_file():
            raise UserError(f"There is no file or folder {source}.")
        elif source.name.lower().endswith(DOCUMENTS):
            self.tree.documents = dict.fromkeys(with_other_splits(source), ())
        else:
            raise UserError(
                f"Cannot use {source}. Give a folder, or a file that ends in {', '.join(DOCUMENTS)}."
            )

    def drop_previews(self) -> None:
        """A few pictures beside packed data only illustrate it."""
        tree = self.tree
        is_packed = tree.ending(".parquet", *ARCHIVES) or pickles.files_in(tree)
        if is_packed and len(tree.folders) == 1 and len(image_names(*tree.folders)) <= MAX_PREVIEWS:
            tree.folders.clear()

    def signature(self) -> str:
        """A digest of the size and times of every file that reading would touch. No image is opened."""
        has_loose_images = self.tree.folders or (self.source.is_file() and self.tree.ending(*LISTS))
        images = (entry.origin for entry in self.read(quiet=True)) if has_loose_images else iter(())
        digest = hashlib.sha256()
        for path in chain(map(str, self.tree.documents), images):
            try:
                stat = os.stat(path)  # noqa: PTH116 (a Path costs more than the call)
                digest.update(f"{path!a} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}".encode())
            except OSError:
                digest.update(ascii(path).encode())
        return digest.hexdigest()

    def entries(self, scratch: Path) -> Iterator[Entry]:
        self.unpack(scratch)
        boxes = official.cub_boxes(self.tree) if self.card.classes else {}
        for entry in self.read(quiet=False):
            yield entry._replace(box=boxes.get(entry.stem)) if boxes else entry

    def unpack(self, scratch: Path) -> None:
        """Archives are opened only while nothing else holds images: most lie beside their own contents."""
        unpacker = Unpacker(self.is_wanted)
        for _ in range(NESTING):
            if self.tree.folders or self.tree.ending(".parquet") or pickles.files_in(self.tree):
                return
            for archive in self.tree.ending(*ARCHIVES):
                steps = self.tree.documents.pop(archive)
                if self.is_wanted(PurePosixPath(archive.name)):
                    target = scratch.joinpath(*steps, archive.name + "!")
                    unpacker.unpack(archive, target)
                    self.tree.add(target, (*steps, archive.name.partition(".")[0]))
            self.drop_previews()

    def is_wanted(self, member: PurePosixPath) -> bool:
        """False for the many classes of ImageNet and iNaturalist that the card leaves out."""
        holder = member.stem if member.suffix == ".tar" else member.parent.name
        classes = self.card.class_names()
        by_id = classes and CLASS_ID.fullmatch(next(iter(classes))) and CLASS_ID.fullmatch(holder)
        return not by_id or holder in classes or holder.isdigit() != next(iter(classes)).isdigit()

    def read(self, quiet: bool) -> Iterator[Entry]:
        tree, card = self.tree, self.card
        if self.source.is_file() and self.source.name.lower().endswith(LISTS):
            return lists.read(list(tree.documents), cache(self.surroundings))
        if not tree.folders:
            if files := tree.ending(".parquet"):
                return parquet.read(files)
            if files := pickles.files_in(tree):
                return pickles.read(files, named_by_card=bool(card.classes))
            raise UserError(f"There are no images in {self.source}. {card.obtain}".strip())
        candidates = [path for path in tree.ending(*LISTS) if path.stem.lower() in SPLIT_WORDS]
        split_lists = nearest([path for path in candidates if lists.is_list(path)], tree)
        if official.cars_folders(tree) and (tree.ending("_annos.mat") or not split_lists):
            return official.read_cars(tree, card)
        if split_lists:
            return lists.read(split_lists, lambda: tree)
        if card.classes:
            in_folders = not spellings(card).keys().isdisjoint(key(folder.name) for folder in tree.folders)
        else:
            classes = {label for label, _ in folders.own_classes(tree).values()}
            if in_folders := len(classes) > 1:
                lists.refuse_other_classes(tree.ending(".csv", ".tsv"), classes)
        if not in_folders and (other_lists := [path for path in tree.ending(*LISTS) if lists.is_list(path)]):
            if len(other_lists) > 1 and not all(split_in(path.stem) for path in other_lists):
                raise UserError(
                    f"Both {other_lists[0]} and {other_lists[1]} list images. Give the one to use."
                )
            return lists.read(other_lists, lambda: tree)
        return folders.read_known(tree, card) if card.classes else folders.read_own(tree, quiet)

    def surroundings(self) -> Tree:
        tree = Tree()
        tree.add(self.source.parent)
        return tree


def nearest(paths: list[Path], tree: Tree) -> list[Path]:
    """One set of split lists: those in the shallowest folder, and of one kind."""
    ranks = {path: (len(tree.documents[path]), path.suffix.lower()) for path in paths}
    return [path for path in paths if ranks[path] == min(ranks.values())]


def with_other_splits(file: Path) -> list[Path]:
    """`train.csv` stands for `val.csv` and `test.csv` too."""

    def pattern(path: Path) -> list[str]:
        name = re.sub(r"train_phase_|-\d+-of-.*(?=\.parquet)", "", path.name.lower())
        words = re.findall(r"[a-z]+|\d+", name)
        return ["*" if word in SPLIT_WORDS else word for word in words]

    if "*" not in pattern(file):
        return [file]
    return sorted(
        path for path in file.parent.iterdir() if pattern(path) == pattern(file) and not is_litter(path.name)
    )

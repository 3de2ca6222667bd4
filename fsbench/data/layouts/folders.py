"""One folder a class, with or without split folders and wrapping folders above."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from pathlib import Path

from fsbench.data import ilsvrc
from fsbench.data.cards import Card
from fsbench.data.layouts.entry import Entry, stem_of
from fsbench.data.layouts.tree import Tree, image_names, shared_steps
from fsbench.data.names import PLACEHOLDER, SPLIT_WORDS, key, spellings
from fsbench.errors import UserError

NOT_PHOTOGRAPHS = {"segmentations", "masks"}  # mirrors of CUB add these, under the same class names
SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)))
log = logging.getLogger(__name__)


def read_known(tree: Tree, card: Card) -> Iterator[Entry]:
    """The folders of a card's classes, wherever they lie."""
    known = spellings(card)
    for folder, steps in tree.folders.items():
        if NOT_PHOTOGRAPHS.intersection(steps):
            continue
        # A class may span folders, as in `Greek/character01`, `church/indoor` and `Ram C/V Cargo Van`.
        ends = range(len(steps), max(len(steps) - 2, 0), -1)
        spans = ("/".join(steps[start:end]) for end in ends for start in range(max(end - 2, 0), end))
        label = next((known[key(span)] for span in spans if key(span) in known), None)
        part = part_of(steps)
        if label is None:
            yield Entry(folder.name, "", str(folder))  # only so that a refusal can say what was there
            continue
        names = image_names(folder)
        ranks = ilsvrc.ranks(card, label)
        if ranks and len(official := ilsvrc.in_rank_order(names)) > len(ranks) and part in (None, "train"):
            yield from ranked(folder, card, label, official, ranks)
        else:
            for name in names[: card.first_per_class]:
                yield Entry(label, stem_of(name), f"{folder}/{name}", None, part)


def ranked(folder: Path, card: Card, wnid: str, names: list[str], ranks: list[int]) -> Iterator[Entry]:
    if len(names) < ranks[-1]:
        raise UserError(
            f"{folder} has {len(names):,} images, but {card.title} picks by position among {ranks[-1]:,}. "
            "Give the complete class folders of ILSVRC2012's training set."
        )
    chosen = [names[rank - 1] for rank in ranks]
    remark = None if ilsvrc.are_chosen(card, wnid, chosen) else ilsvrc.OTHER_IMAGES
    for rank, name in zip(ranks, chosen, strict=True):
        yield Entry(wnid, ilsvrc.ranked_stem(wnid, rank), f"{folder}/{name}", remark=remark)


def read_own(tree: Tree, quiet: bool) -> Iterator[Entry]:
    classes = own_classes(tree)
    if not classes:
        raise UserError(
            f"The images in {next(iter(tree.folders))} are not sorted into classes. Give a folder that "
            "holds one folder for each class, or a CSV file with the columns path and label."
        )
    refuse_unclear(classes)
    if not quiet:
        for folder in tree.folders.keys() - classes.keys():
            log.warning("The images directly in %s belong to no class and are left out.", folder)
        if nested := next((label for label, _ in classes.values() if "/" in label), None):
            log.warning("The folders are nested, so each inner one is a class, such as %r.", nested)
        if deeper := next((folder for folder in classes if folder.parent in classes), None):
            log.warning("%s holds images, so its folders count as the same class.", deeper.parent)
    for folder, (label, part) in classes.items():
        for name in image_names(folder):
            yield Entry(label, stem_of(name), f"{folder}/{name}", None, part)


def refuse_unclear(classes: Mapping[Path, tuple[str, str | None]]) -> None:
    """Folders that may well put one class in two splits under two names, or several classes under one."""
    examples = {part is not None: folder for folder, (_, part) in classes.items()}
    if len(examples) > 1:
        raise UserError(
            f"{examples[False]} is in no split, unlike {examples[True]}. Move it into a folder called train, "
            "val or test, or out of the source."
        )
    folders = Counter(classes.values())
    holders = {classes[folder.parent]: folder.parent for folder in classes if folder.parent in classes}
    if 0 < len(holders) < len(folders) and min(folders.values()) > 1:
        raise UserError(
            f"{min(holders.values())} holds images beside its folders, so it is unclear whether it is a "
            "class or they are. Move those images out, or give a CSV file with the columns path and label."
        )
    by_name = defaultdict(set)
    for label, _ in classes.values():
        if not PLACEHOLDER.fullmatch(name := label.rpartition("/")[2]):
            by_name[name].add(label)
    repeated = [sorted(labels) for labels in by_name.values() if len(labels) > 1]
    if len(repeated) > len(by_name) / 2:
        raise UserError(
            f"It is unclear whether {repeated[0][0]} and {repeated[0][1]} are one class or two. Give a "
            "folder that holds one folder for each class, or a CSV file with the columns path and label."
        )


def own_classes(tree: Tree) -> dict[Path, tuple[str, str | None]]:
    """The class and split of each folder, or nothing if there are not two classes.

    Classes lie at the shallowest level that has images; deeper folders belong to the class above them.
    """
    paths, parts, words = {}, {}, split_words(tree)

    def is_split(step: str) -> bool:
        return step.lower() in words

    # A folder of images called `base` or `novel` is a class, unless all are such or it lies beside a split.
    all_named_so = all(steps and is_split(steps[-1]) for steps in tree.folders.values())
    beside_splits = {
        steps[:depth]
        for steps in tree.folders.values()
        for depth, step in enumerate(steps[:-1])
        if is_split(step)
    }
    for folder, steps in tree.folders.items():
        leaf = () if all_named_so or steps[:-1] in beside_splits else steps[-1:]
        above = steps[: len(steps) - len(leaf)]
        parts[folder] = part_of(above, words)
        kept = (*(step for step in above if not is_split(step)), *leaf)
        paths[folder] = tuple(step for step, _ in groupby(kept))  # `cat.zip` unpacks to cat/cat
    while paths:
        wrapper = shared_steps(paths.values())
        if (depth := min(map(len, paths.values()))) > wrapper:
            break
        paths = {folder: path for folder, path in paths.items() if len(path) > wrapper}
    if not paths:
        return {}
    if depth - wrapper > 1 and len({path[depth - 1] for path in paths.values()}) == 1:
        depth -= 1  # cat/images, dog/images
    return {folder: ("/".join(path[wrapper:depth]), parts[folder]) for folder, path in paths.items()}


def split_words(tree: Tree) -> dict[str, str]:
    """The usual words, and names that differ only by them, such as `training_set` and `test_set`."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for name in {step.lower() for steps in tree.folders.values() for step in steps}:
        if word := SPLIT_WORD.search(name):
            alike[key(SPLIT_WORD.sub("", name))][name] = SPLIT_WORDS[word.group()]
    several = (names for names in alike.values() if len(set(names.values())) > 1)
    return {name: split for names in several for name, split in names.items()} | SPLIT_WORDS


def part_of(steps: tuple[str, ...], words: Mapping[str, str] = SPLIT_WORDS) -> str | None:
    return next((words[step.lower()] for step in reversed(steps) if step.lower() in words), None)

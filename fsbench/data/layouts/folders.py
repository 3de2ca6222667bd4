"""One folder a class, with or without split folders and wrapping folders above."""

import logging
from collections.abc import Iterator
from itertools import filterfalse, groupby
from pathlib import Path

from fsbench.data import ilsvrc
from fsbench.data.cards import Card
from fsbench.data.layouts.entry import Entry, stem_of
from fsbench.data.layouts.tree import Tree, image_names, shared_steps
from fsbench.data.names import SPLIT_WORDS, key, spellings
from fsbench.errors import UserError

NOT_PHOTOGRAPHS = {"segmentations", "masks"}  # mirrors of CUB add these, under the same class names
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
    if not quiet:
        for folder in tree.folders.keys() - classes.keys():
            log.warning("The images directly in %s belong to no class and are left out.", folder)
        if nested := next((label for label, _ in classes.values() if "/" in label), None):
            log.warning("The folders are nested, so each inner one is a class, such as %r.", nested)
    for folder, (label, part) in classes.items():
        for name in image_names(folder):
            yield Entry(label, stem_of(name), f"{folder}/{name}", None, part)


def own_classes(tree: Tree) -> dict[Path, tuple[str, str | None]]:
    """The class and split of each folder, or nothing if there are not two classes.

    Classes lie at the shallowest level that has images; deeper folders belong to the class above them.
    """
    paths, parts = {}, {}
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
        parts[folder] = part_of(above)
        kept = (*filterfalse(is_split, above), *leaf)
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


def is_split(step: str) -> bool:
    return step.lower() in SPLIT_WORDS


def part_of(steps: tuple[str, ...]) -> str | None:
    return next((SPLIT_WORDS[step.lower()] for step in reversed(steps) if is_split(step)), None)

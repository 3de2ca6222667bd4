"""Class splits for data that has no card."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from fsbench.errors import UserError

WAYS = 5  # a held-out split gets at least this many classes where there are enough


def assign(
    parts: Iterable[tuple[str, str | None]], earlier: Mapping[str, str], wrapped: bool = True
) -> dict[str, str]:
    """The split of each class, from the (class, split or None) pairs in a source.

    A split that the source lacks is taken from the classes that have none, or else from its training classes.
    A class keeps its `earlier` split, so that adding data never turns a test class into a training class.
    """
    given: dict[str, str | None] = {}
    for name, part in parts:
        if given.setdefault(name, part) != part:
            raise UserError(
                f"The class {name!r} is in two splits, {given[name] or 'none'} and {part or 'none'}. "
                "Few-shot splits share no class. Keep it in one, or have the images pooled and split by "
                "class: fsbench prepare PATH --pool"
            )
    refuse_doubtful(given)
    present = set(given.values())
    if wrapped and len(present) == 1:  # a lone train/ or test/ folder is only a wrapper
        given, present = dict.fromkeys(given), {None}
    missing = [split for split in ("test", "val") if split not in present]
    free = [name for name, part in given.items() if part == (None if None in present else "train")]
    free.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    least = min(WAYS, len(free) // (len(missing) + 1))

    def fill(kept: Mapping[str, str]) -> dict[str, str]:
        made = {name: kept[name] for name in free if kept.get(name) in (*missing, "train")}
        sizes = Counter(made.values())
        target = max(least, len(free) // 5)
        places = [split for size in range(target) for split in missing if size >= sizes[split]]

        newcomers = [name for name in free if name not in made]
        return dict.fromkeys(newcomers, "train") | made | dict(zip(newcomers, places, strict=False))

    made = fill(earlier)
    if any(list(made.values()).count(split) < least for split in (*missing, "train")):
        made = fill({})  # so many classes were removed that the earlier split is of no use
    return {name: made.get(name) or part or "train" for name, part in given.items()}


def left_by(placed: Mapping[str, str], parts: Collection[tuple[str, str | None]]) -> dict[str, str | None]:
    """What remains of a source's own class split, if it has one, once a card has `placed` some splits."""
    given, replaced = dict(parts), set(placed.values())
    if len(given) < len(parts) or len(set(given.values())) < 2:
        return {}
    return {name: "train" if part in replaced else part for name, part in given.items()}


def refuse_doubtful(names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        folded = unicodedata.normalize("NFKC", name).casefold().rstrip(". ")
        # Single letters do differ by case, in datasets of characters, and `A-` from `A`.
        other = seen.setdefault(re.sub(r"[\s_-]+(?=\w)", " ", folded).strip() if name[2:] else name, name)
        if other != name:
            raise UserError(
                f"The classes {other!r} and {name!r} differ only in letter case, spacing or punctuation. "
                "Spell them alike if they are one class, or rename one."
            )
    if len(seen) < 2:
        raise UserError(
            f"There is only one class, {next(iter(seen.values()))!r}. Give the folder that holds one folder "
            "for each class, or a CSV file with the columns path and label."
        )

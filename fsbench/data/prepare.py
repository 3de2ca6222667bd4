"""From a dataset's name or a user's path to a prepared copy.

Readers and decoders are imported only when there is work for them, so opening a prepared copy stays quick.
"""

import os
import shutil
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from fsbench.data import own, store
from fsbench.data.cards import SPLITS, Card, cards
from fsbench.data.names import key
from fsbench.data.store import Dataset
from fsbench.errors import UserError, unknown

UNASKED_MEGABYTES = 200  # a larger download waits for `fsbench prepare`


def find(name_or_path: str | Path) -> Dataset:
    """The copy prepared last. It is prepared or brought up to date if that needs nothing from the user."""
    if (card := card_named(name_or_path)) is None:
        path, name = own_place(name_or_path)
        if name and not path.exists() and (copy := store.latest(name)):
            return copy  # its source is gone, so it cannot be stale
        return prepare_own(path, name, {}, None)
    receipt = store.read_facts(store.home(card.name) / store.LATEST)
    if receipt and (copy := store.latest(card.name)):
        parent = store.latest(card.parent) if card.parent and receipt["place"] == "parent" else None
        if receipt["place"] != "generator" and (parent is None or parent.fingerprint == receipt["signature"]):
            return copy
    return prepare_card(card, None, {}, None, asked=False)


def prepare(
    name: str | Path,
    source: str | Path | None = None,
    *,
    size: int | None = None,
    skip_unreadable: bool = False,
    pool: bool = False,
) -> Dataset:
    """Prepare a benchmark, a user's path, or a user's `source` under a new name, and decode it at `size`."""
    options = {"skip_unreadable": skip_unreadable, "pool": pool}
    path = None if source is None else absolute(source)
    if card := card_named(name):
        dataset = prepare_card(card, path, options, size, asked=True)
    elif path is None:
        dataset = prepare_own(*own_place(name), options, size)
    elif get_close_matches(str(name).lower(), cards(), cutoff=0.85):
        raise unknown("dataset", str(name), cards())
    else:
        dataset = prepare_own(path, str(name), options, size)
    if size:
        for split in SPLITS:
            dataset.decoded(split, size)
    return dataset


def card_named(name: str | Path) -> Card | None:
    """A card, in any letter case and punctuation. `./cars` is a path."""
    if isinstance(name, Path) or "/" in name:
        return None
    return next((card for card in cards().values() if key(card.name) == key(name)), None)


def own_place(name_or_path: str | Path) -> tuple[Path, str | None]:
    """The path of a user's data, and its name if it was asked for by name."""
    text = str(name_or_path)
    if text and (absolute(text).exists() or "/" in text or isinstance(name_or_path, Path)):
        return absolute(text), None
    if text in store.prepared_names() and (receipt := store.read_facts(store.home(text) / store.LATEST)):
        return Path(receipt["place"]), text
    raise unknown("dataset or path", text, {*cards(), *store.prepared_names()})


def absolute(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))  # a link keeps its own name


def prepare_card(
    card: Card, path: Path | None, options: dict[str, bool], size: int | None, asked: bool
) -> Dataset:
    from fsbench.data import copies, download, sources

    if card.name == "demo":
        if path:
            raise UserError(
                f"demo is generated and takes no source. For your own data: fsbench prepare {path}"
            )
        source = sources.generated()
    elif path:
        source = sources.files(path, card, path)
    elif card.parent:
        parent = cards()[card.parent]
        fetch = asked and not store.latest(parent.name)
        source = sources.derived(
            prepare_card(parent, None, options, size, asked) if fetch else find(parent.name)
        )
    elif copy := store.latest(card.name):
        return copy
    else:
        megabytes = 0 if download.offline() else sum(file.megabytes for file in card.downloads)
        if not megabytes or (megabytes > UNASKED_MEGABYTES and not asked):
            offer = f"\nOr let fsbench download {megabytes:,} MB: fsbench prepare {card.name}"
            mine = f"\nFor your own folder of that name, write ./{card.name}" * Path(card.name).is_dir()
            raise UserError(
                f"The dataset {card.name} has not been prepared. {card.obtain}\n"
                f"Then run: fsbench prepare {card.name} --source PATH{offer if megabytes else ''}{mine}"
            )
        source = sources.downloaded(card)
    dataset = copies.up_to_date(card, source, options, size)
    if source.place == "download":
        shutil.rmtree(sources.downloads(card), ignore_errors=True)  # the copy holds the same files
    return dataset


def prepare_own(path: Path, name: str | None, options: dict[str, bool], size: int | None) -> Dataset:
    from fsbench.data import copies, sources

    data = own.describe(path, name)
    source = sources.files(data.images, data.card, path)
    dataset = copies.up_to_date(data.card, source, options, size, data.splits)
    return replace(dataset, settings=data.card.settings)

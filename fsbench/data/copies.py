"""Making a copy once, however many jobs ask, and again when its source changes.

Each source leaves a receipt: its signature, the options given and the copy that came of it. `latest.json` is
the receipt of the copy that a dataset's name stands for.
"""

import shlex
import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fsbench.data import own, splits, store
from fsbench.data.build import Builder
from fsbench.data.cards import Card, cards
from fsbench.data.pixels import UnreadableImagesError
from fsbench.data.sources import Source
from fsbench.data.store import Dataset
from fsbench.errors import UserError, unknown
from fsbench.files import digest

DEFAULT_SIZE = 84


def up_to_date(
    card: Card,
    source: Source,
    options: dict[str, bool],
    size: int | None,
    placed: Mapping[str, str] | None = None,
) -> Dataset:
    """The copy of `source`. Without `options`, those given last time hold. `placed` is a user's own split."""
    home = store.home(card.name)
    path = home / "receipts" / f"{digest(source.place)}.json"
    last = store.read_facts(path) or {}
    request: dict[str, Any] = {
        "place": source.place,
        "signature": source.signature,
        "card": digest([asdict(replace(card, settings={})), card.class_names(), placed]),
        "options": options or last.get("options", {"skip_unreadable": False, "pool": False}),
    }

    def fulfilled(receipt: dict[str, Any]) -> bool:
        same = all(receipt.get(name) == value for name, value in request.items())
        return same and store.exists(card.name, receipt["fingerprint"])

    if not (fulfilled(last) and last == store.read_facts(home / store.LATEST)):
        with store.writing(home / "lock"):
            last = store.read_facts(path) or {}  # another job may have done the work meanwhile
            if not fulfilled(last):
                last = request | make(
                    card, source, size, placed or {}, last.get("splits", {}), **request["options"]
                )
                store.write_facts(path, last)
            store.write_facts(home / store.LATEST, last)
    return store.load(card.name, last["fingerprint"])


def make(
    card: Card,
    source: Source,
    size: int | None,
    placed: Mapping[str, str],
    earlier: Mapping[str, str],
    skip_unreadable: bool,
    pool: bool,
) -> dict[str, Any]:
    """Build the copy out of sight, rename it into place when it is whole, and return it as a receipt."""
    home, is_own = store.home(card.name), card.name not in cards()
    made: dict[str, str] = {}

    def splitter(parts: list[tuple[str, str | None]]) -> dict[str, str]:
        if not is_own:  # only classes that the card cannot name keep the source's split
            return {name: part or "train" for name, part in parts} | card.class_splits()
        names = {name for name, _ in parts}
        if absent := sorted(placed.keys() - names):
            raise unknown(f"class in {source.place}:", absent[0], names)
        if placed or pool:
            unlisted = {} if pool else splits.left_by(placed, parts)
            parts = [(name, placed.get(name) or unlisted.get(name)) for name in sorted(names)]
        made.update(splits.assign(parts, earlier, wrapped=not placed))
        return made

    staging = home / ".partial"
    shutil.rmtree(staging, ignore_errors=True)  # left by a job that was killed
    folder, scratch = staging / "copy", staging / "unpacked"
    folder.mkdir(parents=True)

    def shown(message: str) -> str:
        return message.replace(f"{scratch}/", "")

    try:
        builder = Builder(folder, card, scope=digest(source.place) if is_own else card.classes or card.name)
        size = size or card.settings.get("store_size", DEFAULT_SIZE)
        dataset = builder.build(source.entries(scratch), splitter, size, skip_unreadable)
        dataset = replace(dataset, skipped=list(map(shown, dataset.skipped)))
        target = home / dataset.fingerprint
        if store.exists(card.name, dataset.fingerprint):
            store.save_manifest(dataset, target)  # the arrays stay as they are, under any running job
        else:
            store.save_manifest(dataset, folder)
            shutil.rmtree(target, ignore_errors=True)  # half deleted by hand
            folder.rename(target)
    except UnreadableImagesError as error:
        is_path = Path(source.place).is_absolute()
        place = shlex.quote(source.place)
        unnamed = is_own and card.name == own.name_for(Path(source.place))
        words = place if unnamed else f"{card.name} --source {place}" if is_path else card.name
        command = f"fsbench prepare {words}{' --pool' * pool} --skip-unreadable"
        raise UserError(shown(f"{error}\nMend or remove them, or leave them out: {command}")) from None
    except UserError as error:
        raise UserError(shown(str(error))) from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return {"fingerprint": dataset.fingerprint, "splits": {**earlier, **made}}

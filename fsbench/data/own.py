"""Cards for users' own data: a bare path, or a small TOML file that points to one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fsbench.data.cards import SPLITS, Card, cards
from fsbench.data.names import SPLIT_WORDS, key, plain
from fsbench.errors import UserError, unknown
from fsbench.files import read_toml, slug

UNPUBLISHED = "it is not a published benchmark"
KEYS = {"source": str, "split": dict, "invert": bool, "rotations": bool, "settings": dict}
KINDS = {str: "a path in quotes", dict: "a table", bool: "true or false, without quotes"}


@dataclass(frozen=True)
class OwnData:
    card: Card
    images: Path
    splits: dict[str, str] = field(default_factory=dict)  # of the classes that the user placed


def name_for(path: Path) -> str:
    name = slug(path.name if path.is_dir() else path.name.partition(".")[0])
    # A benchmark's name must not come to mean a user's folder.
    return f"{name}-own" if key(name) in map(key, cards()) else name


def describe(path: Path, name: str | None = None) -> OwnData:
    name = name_for(Path(name or path))
    table: dict[str, Any] = read_card(path) if path.suffix.lower() == ".toml" else {"source": str(path)}
    splits: dict[str, str] = {}
    for word, classes in table.pop("split", {}).items():
        if word.lower() not in SPLIT_WORDS:
            raise unknown(f"split in {path}:", word, SPLITS)
        if not isinstance(classes, list):
            raise UserError(f'{path}: split.{word} must be a list of classes, such as ["cat", "dog"].')
        for label in map(plain, map(str, classes)):
            if splits.setdefault(label, SPLIT_WORDS[word.lower()]) != SPLIT_WORDS[word.lower()]:
                raise UserError(f"{path} has the class {label!r} in two splits. Keep it in one.")
    images = path.parent / Path(table.pop("source")).expanduser()
    return OwnData(Card(name, name, differences=[UNPUBLISHED], **table), images, splits)


def read_card(path: Path) -> dict[str, Any]:
    table = read_toml(path)
    for name, value in table.items():
        if name not in KEYS:
            raise unknown(f"key in {path}:", name, KEYS)
        if not isinstance(value, KEYS[name]):
            raise UserError(f"{path}: {name} must be {KINDS[KEYS[name]]}.")
    if "source" not in table:
        raise UserError(
            f'{path} does not say where the images are. Add a first line such as: source = "photos"'
        )
    return table | {"source": table["source"].replace("\\", "/")}

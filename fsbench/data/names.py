"""When two spellings name the same class."""

import re
import unicodedata
from collections.abc import Iterable

from fsbench.data.cards import Card

WORDNET_ID = re.compile(r"n\d{8}(?!\d)")
CATALOGUE_NUMBER = re.compile(r"^\d+\.(?=\D)")  # CUB's "001."
PLACEHOLDER = re.compile(r"[^\W\d]*\W?\d+|.{0,2}")  # "17", "class03", "b": any dataset may have one
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "base": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    "novel": "test",
}


def composed(text: str) -> str:
    """macOS spells accents in two code points, other systems in one."""
    return unicodedata.normalize("NFC", text)


def key(name: str) -> str:
    """A class name without what mirrors change: letter case, punctuation, numbering, words after a WordNet id."""
    if wnid := WORDNET_ID.match(name):
        return wnid.group()
    return re.sub(r"[\W_]+", "", CATALOGUE_NUMBER.sub("", composed(name))).casefold()


def spellings(card: Card) -> dict[str, str]:
    """The card's name for each key under which a source may hold a class."""
    return {key(other): name for name, aliases in card.class_names().items() for other in (name, *aliases)}


def identities(names: Iterable[str], scope: str) -> set[str]:
    """What identifies these classes in any dataset. A name that says nothing counts within `scope` only."""
    return {
        f"{scope}:{name}" if PLACEHOLDER.fullmatch(name) and not WORDNET_ID.match(name) else key(name)
        for name in names
    }

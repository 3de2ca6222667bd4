"""When two spellings name the same class, or the same split."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from fsbench.data.cards import Card

WORDNET_ID = re.compile(r"n\d{8}(?!\d)")
CATALOGUE_NUMBER = re.compile(r"^\d+\.(?=\D)")  # CUB's "001."
PLACEHOLDER = re.compile(r"[^\W\d]*\W*\d+|[\W\d_]+|.{0,2}|(class|group|type|label)[\W_]*.", re.IGNORECASE)
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "base"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing", "novel"], "test"),
}


def plain(text: str) -> str:
    """A name as text that is safe to store and print, its accents spelled alike on macOS and elsewhere."""
    if text.isascii() and text.isprintable():
        return text
    text = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", CONTROL.sub(lambda match: ascii(match.group())[1:-1], text))


def key(name: str) -> str:
    """A name without what mirrors change: letter case, punctuation, numbering, words after a WordNet id."""
    if wnid := WORDNET_ID.match(name):
        return wnid.group()
    return re.sub(r"[\W_]+", "", CATALOGUE_NUMBER.sub("", plain(name))).casefold()


def split_in(name: str) -> str | None:
    """The split that a file's name mentions, as in `mini-imagenet-cache-val.pkl`."""
    words = re.findall("[a-z]+", name.lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def spellings(card: Card) -> dict[str, str]:
    """The card's name for each key under which a source may hold a class."""
    known: dict[str, str] = {}
    for number, (name, aliases) in enumerate(card.class_names().items(), 1):
        others = aliases * ("sources" in card.aliases_for) + [str(number), f"{number:03d}"] * card.numbered
        known |= {key(other): name for other in (name, *others)}
    return known


def name_identities(names: Collection[str], card: Card, scope: str) -> dict[str, set[str]]:
    """What identifies each class in any dataset.

    A name counts within `scope` only if any dataset might use it (`17`, `class03`, `b`), or if its key does
    not tell it from its neighbours (`type A+`, `type A-`).
    """
    uses = Counter(map(key, names))
    aliases = card.class_names() if "identities" in card.aliases_for else {}

    def identity(name: str) -> str:
        vague = all(map(PLACEHOLDER.fullmatch, name.split("/"))) and not WORDNET_ID.match(name)
        return f"{scope}:{name}" if vague or uses[key(name)] > 1 else key(name)

    return {name: {identity(name), *map(key, aliases.get(name, ()))} for name in names}

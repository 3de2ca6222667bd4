"""Ravi and Larochelle's choice of images from ILSVRC2012.

They name an image by its class and its rank, from 1, among that class's files ordered by number:
`n01532829_28.JPEG`, the fifth, is `n0153282900000005.jpg`.
"""

import re
from collections.abc import Iterable

from fsbench.data.cards import Card, class_list
from fsbench.files import digest

OFFICIAL = re.compile(r"n\d{8}_(\d+)(\.\w+)?")
RANKED = re.compile(r"(n\d{8})(\d{8})\.jpg")
OTHER_IMAGES = "its images are not all those of Ravi and Larochelle's lists"


def in_rank_order(names: Iterable[str]) -> list[str]:
    """Those of the file names or stems that are ILSVRC2012's own."""
    numbered = ((int(match[1]), name) for name in names if (match := OFFICIAL.fullmatch(name)))
    return [name for _, name in sorted(numbered)]


def ranks(card: Card, wnid: str) -> list[int]:
    if card.ilsvrc_ranks is None:
        return []
    chosen = int(class_list(card.ilsvrc_ranks)[wnid][1], 16)
    return [rank for rank in range(chosen.bit_length()) if chosen >> rank & 1]


def are_chosen(card: Card, wnid: str, ordered: Iterable[str]) -> bool:
    """Whether these official names, in rank order, are exactly the benchmark's images of the class."""
    stems = [name.partition(".")[0] for name in ordered]
    return card.ilsvrc_ranks is not None and digest(stems) == class_list(card.ilsvrc_ranks)[wnid][0]


def ranked_stem(wnid: str, rank: int) -> str:
    return f"{wnid}{rank:08d}"

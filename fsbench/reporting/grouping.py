"""Grouping that keeps the order of first appearance, so that tables come out the same every time."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def unique(items: Iterable[Item]) -> list[Item]:
    return list(dict.fromkeys(items))

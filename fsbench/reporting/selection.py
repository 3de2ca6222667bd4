"""What a user names on the command line, as results."""

import operator
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fsbench import catalog, records
from fsbench.errors import UserError
from fsbench.overrides import parse_value
from fsbench.reporting import labels
from fsbench.reporting.departures import heads
from fsbench.reporting.facts import text, under
from fsbench.reporting.grouping import grouped
from fsbench.reporting.results import Library, Result, library_of, method_name, nearest_to_recipe


def split(words: Iterable[str]) -> list[str]:
    """At the commas that are outside brackets."""
    return [word.strip() for some in words for word in re.split(r",(?![^\[]*\])", some) if word.strip()]


def conditions(assignments: Iterable[str]) -> dict[str, list[Any]]:
    """`beta=1,2` keeps either value."""
    where: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, equals, values = assignment.partition("=")
        if not (equals and key.strip() and values.strip()):
            raise UserError(f"A filter is key=value, as in beta=1 or beta=1,2, not {assignment!r}.")
        where.setdefault(key.strip(), []).extend(map(_value, split([values])))
    return where


def _value(word: str) -> Any:
    if re.fullmatch(r"[0-9a-f]{12}", word):  # a fingerprint such as 12345e678901 is no number
        return word
    value = parse_value(word)
    return tuple(value) if isinstance(value, list) else value


def _parse(library: Library, name: str) -> tuple[list[str], dict[str, Any]]:
    """The records that `name` lists, and its filters."""
    words = [name] if "/" in name and Path(name).exists() else split([name])
    names, where = [word for word in words if "=" not in word], conditions(w for w in words if "=" in w)
    methods = {found.facts["method"] for found in library.measurements} | catalog.recipes().keys()
    if len(names) == 1 and method_name(names[0]) in methods:
        where["method"] = [names.pop()]
    return names, where


def matching(library: Library, name: str, where: Mapping[str, Any], all_seeds: bool = False) -> list[Result]:
    """`name` is records (`pn-cars-1f,pn-cars-9c`), or a method and settings (`vlcl,beta=1`)."""
    names, own = _parse(library, name)
    where = {**where, **own}
    if results := _of_records(library, names, where, all_seeds) if names else library.select(where):
        return results
    raise UserError(f"No finished result fits {name!r}. `fsbench table` shows what there is.")


def side(library: Library, name: str, where: Mapping[str, Any], all_seeds: bool = False) -> list[Result]:
    """One result for each test and preset. A method means its runs that are nearest to its recipe."""
    by_record, chosen = bool(_parse(library, name)[0]), []
    results = matching(library, name, where, all_seeds)
    for same in grouped(results, lambda one: (one.test, by_record or one.facts["preset"])).values():
        at_home = [one for one in same if one.facts["trained_on"] == one.facts["dataset"]]
        nearest = same if by_record else nearest_to_recipe(at_home or same)
        if nearest[1:]:
            raise _ambiguous(name, nearest)
        chosen += nearest
    return chosen


def _of_records(
    library: Library, names: list[str], where: Mapping[str, Any], all_seeds: bool
) -> list[Result]:
    """A run brings the evaluations that kept its own head."""
    named = {record.id: record for record in map(records.find, names)}
    evaluations = [record for record in library.records.values() if record.run in named]
    own = library_of(
        [*(named | {record.id: record for record in evaluations}).values()], others=library.records
    )
    if own.problems:
        raise UserError(own.problems[0])
    results = [
        result
        for result in own.select(where)
        if any(found.record.id in named for found in result.seeds) or operator.eq(*heads(result.facts))
    ]
    if not all_seeds:
        return results
    whole = {frozenset(result.facts.items()): result for result in library.select()}
    return [whole.get(frozenset(result.facts.items()), result) for result in results]


def _ambiguous(name: str, results: list[Result]) -> UserError:
    keys = labels.varying(results)
    keys = {"method"} & keys or {key for key in keys if not under("trained_head", key)} or keys
    lines = [f"{name!r} fits runs that differ in more than their seed. Add a setting, or name a run:"]
    for result in results[:12]:
        settings = ",".join(f"{labels.short(key)}={text(result.facts.get(key))}" for key in sorted(keys))
        lines.append(f"  {settings}  {result.seeds[0].record.id}")
    return UserError("\n".join(lines))

"""Says what a table's results have in common, and what tells each from the others."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from fsbench import catalog
from fsbench.reporting.departures import usual
from fsbench.reporting.facts import PROTOCOL, TEST, Facts, text
from fsbench.reporting.grouping import grouped
from fsbench.reporting.results import METRICS, Result

Labels = dict[Result, Facts]

_ALWAYS_STATED = ("method", "backbone", "image_size", "steps", "precision")
_NAMED_ELSEWHERE = ("head", "trained_")

_FEW = 2  # settings in an ablation whose every row names them all, also where it keeps the recipe's value
_PHRASES = {
    "image_size": "{} px",
    "trained_on": "trained on {}",
    "preset": "{} preset",
    "ways": "{}-way",
    "shots": "{}-shot",
    "queries": "{} queries a class",
    "split": "{} split",
    "episode_seed": "episode seed {}",
    "backbone": "{}",
    "dataset": "{}",
    "precision": "{}",
}


def title(method: str) -> str:
    return catalog.recipes()[method].title if method in catalog.recipes() else method


def short(key: str) -> str:
    return key.removeprefix("terms.")


def phrase(key: str, value: Any) -> str:
    if key == "method":
        return title(value)
    if key == "metric":
        return METRICS.get(value, value)
    if key in ("steps", "episodes") and value is not None:
        return f"{value:,} {key}" if value else "untrained"
    if key == "preset" and value not in catalog.PRESETS:
        return f"{value} backbones"
    if key == "excluded":
        return f"{len(value)} seen classes left out" if value else "all classes"
    if key.endswith("fingerprint") and value:
        return f"{'trained on ' * key.startswith('trained')}copy {value[:6]}"
    if key in _PHRASES and value is not None:
        return _PHRASES[key].format(value)
    return f"{short(key)}={text(value)}"


def describe(facts: Mapping[str, Any]) -> str:
    first = [key for key in _ALWAYS_STATED if key in facts]
    return ", ".join(phrase(key, facts[key]) for key in first + sorted(facts.keys() - first))


def order(key: str, value: Any) -> tuple[Any, ...]:
    """Sorts any values of one setting: numbers by size, and a method after the one that it extends."""
    if key == "method":
        return 2, *_ancestry(value)
    if key in ("metric", "preset"):
        known = [*METRICS, *catalog.PRESETS]
        return known.index(value) if value in known else len(known), str(value)
    if key == "episodes" and value:  # the full test before a quick one
        return 1, -value
    return (0,) if value is None else (1, value) if isinstance(value, int | float) else (2, text(value))


@cache
def _ancestry(method: str) -> tuple[str, int, str]:
    lineage = catalog.lineage(catalog.recipes()[method]) if method in catalog.recipes() else []
    return lineage[0].name if lineage else method, len(lineage), method


def varying(results: Collection[Result]) -> set[str]:
    """The facts on which two of those results that have them disagree."""
    pairs = set().union(*(result.facts.items() for result in results)) if len(results) > 1 else set()
    return {key for key, count in Counter(key for key, _ in pairs).items() if count > 1}


def _state(results: Sequence[Result], keys: Iterable[str], own: Labels, share: float) -> Facts:
    """The value of each key that more than `share` of the results have. The others name their own."""
    common = {}
    for key in keys:
        values = [result.facts.get(key) for result in results]
        if key == "steps" and any(values):  # "untrained" is always said of the row itself
            values = list(filter(None, values))
        value, count = Counter(values).most_common(1)[0]
        if count > share * len(values):
            common[key] = value
        for result in results:
            own[result].pop(key, None)
            if common.get(key, ...) != result.facts.get(key):
                own[result][key] = result.facts.get(key)
    return common


def of_tests(results: Sequence[Result], axes: Collection[str]) -> tuple[Facts, Labels]:
    own: Labels = {result: {} for result in results}
    keys = [key for key in (*PROTOCOL, "excluded") if key not in axes and key in results[0].facts]
    common = _state(results, keys, own, share=0.5)
    for same in grouped(results, lambda result: result.facts["dataset"]).values():
        for key in {"fingerprint", "excluded"} & varying(same) - {*axes}:
            for result in same:
                own[result][key] = result.facts[key]
    silent = {"episode_seed": 0, "imbalance": None, "excluded": (), "split": "test"}
    for key, value in silent.items():
        if common.get(key, value) == value:
            common.pop(key, None)
            if key != "split":
                own = {one: {k: v for k, v in own[one].items() if (k, v) != (key, value)} for one in results}
    return common, own


def of_models(results: Sequence[Result], axes: Collection[str]) -> tuple[Facts, Labels]:
    """`axes` are the settings that the table's rows and columns show already."""
    own: Labels = {result: dict(result.departures) for result in results}
    _name_training_data(own)
    common = _state(results, [key for key in _ALWAYS_STATED if key not in axes], own, share=0.7)
    for key in sorted(own[results[0]].keys() - {*axes}):
        if len({own[result].get(key, ...) for result in results}) == 1:
            common[key] = own[results[0]][key]
    for same in grouped(results, lambda result: result.facts["method"]).values():
        keys = _ablated(same, own) - {*axes}
        for result in same:
            own[result] |= {key: result.facts[key] for key in keys if key in result.facts}
    for result, shown in own.items():
        own[result] = {key: shown[key] for key in shown.keys() - axes if common.get(key, ...) != shown[key]}
    common.pop("precision", None)
    if results[0].facts["trained_on"] is None:
        common.pop("steps", None)
    return common, own


def _name_training_data(own: Labels) -> None:
    """Where it is not what was tested on, or where one name stands for several copies."""
    for name, same in grouped(own, lambda result: result.facts["trained_on"]).items():
        copies = {result.facts["trained_fingerprint"] for result in same}
        for result in same if name else []:
            copy, elsewhere = result.facts["trained_fingerprint"], name != result.facts["dataset"]
            if elsewhere:
                own[result]["trained_on"] = name
            if copy != result.facts["fingerprint"] and (len(copies) > 1 or not elsewhere):
                own[result]["trained_fingerprint"] = copy


def _ablated(results: Sequence[Result], own: Labels) -> set[str]:
    """The settings that each result of one method names, even where it keeps the recipe's value."""
    keys = {
        key for key in varying(results) - {*TEST, *_ALWAYS_STATED} if not key.startswith(_NAMED_ELSEWHERE)
    }
    if not usual(results[0].facts):  # there is no recipe to depart from
        return keys - {"store_size", "backbone.pretrained"} | {"head"} & varying(results)
    keys &= {key for result in results for key in own[result]}
    return keys if len(keys) <= _FEW else set()


def caption(common: Sequence[Facts], own: Sequence[Labels]) -> str:
    stated = {key for facts in common for key in facts}
    exceptions = any(stated & facts.keys() for some in own for facts in some.values())
    return "; ".join(filter(None, map(describe, common))) + ", unless stated" * exceptions


def separate(own: Labels, row: Callable[[Result], Hashable], column: Callable[[Result], Hashable]) -> None:
    """Add to the labels until no two results claim one cell."""
    for same in grouped(own, lambda result: (row(result), frozenset(own[result].items()))).values():
        keys = set()
        for rivals in grouped(same, column).values():
            keys |= varying(rivals).union(*(one.facts.keys() ^ rivals[0].facts for one in rivals[1:]))
        if "trained_head" in keys:
            keys = {key for key in keys if not key.startswith("trained_head.")}
        for result in same:
            own[result] |= {key: result.facts[key] for key in keys if key in result.facts}
        if "trained_head" in keys:  # its settings count only between heads of one name
            separate({result: own[result] for result in same}, row, column)


def names(results: Sequence[Result], ignoring: Sequence[str] = ()) -> tuple[str, list[str]]:
    """What the results' models share, and a name for each."""
    common, own = of_models(results, ["method", "preset", *ignoring])
    separate(own, lambda result: result.facts["method"], lambda result: result.test)
    presets = {result.facts["preset"] for result in results}
    if len(presets) == 1 and results[0].facts["trained_on"]:
        common["preset"] = results[0].facts["preset"]
    for result in results:
        own[result]["method"] = result.facts["method"]
        if len(presets) > 1 and result.facts["trained_on"]:
            own[result]["preset"] = result.facts["preset"]
    return caption([common], [own]), [describe(own[result]) + result.marks for result in results]


def test_name(result: Result) -> str:
    key = "shots" if result.facts["task"] == "episodes" else "metric"
    return phrase(key, result.facts[key])

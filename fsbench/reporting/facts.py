"""A record's settings as flat facts, under the names that users type."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from fsbench.errors import UserError, unknown
from fsbench.overrides import ALIASES, flatten
from fsbench.spec import Spec, parse, parse_head

Facts = dict[str, Any]

# What decides the questions that a model is asked. Every other fact describes the model.
PROTOCOL = ("split", "ways", "queries", "episodes", "episode_seed", "imbalance")
TEST = ("task", "dataset", "fingerprint", "excluded", *PROTOCOL, "shots", "metric")
_NAMES = {full: short for short, full in ALIASES.items()}
_NAMES |= {"dataset": "trained_on", "fingerprint": "trained_fingerprint"}
_DEFAULTS: dict[tuple[object, ...], Facts] = {}  # by a spec's shape: parsing a thousand would take a second


def flat(values: Mapping[str, Any]) -> Facts:
    return {_NAMES.get(key, key): _frozen(value) for key, value in flatten(values).items() if value != {}}


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return _frozen(list(value.items()))
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def under(prefix: str, key: str) -> bool:
    return key.partition(".")[0] == prefix


def is_term(key: str) -> bool:
    return under("terms", key) and key.count(".") == 1


def settings_of(spec: Mapping[str, Any]) -> Facts:
    """Every setting of a spec. One that was added after the record was written is at its default."""
    facts = flat(spec) | {f"terms.{name}": True for name in spec["terms"]}
    shape = (facts["backbone"], facts["head"], *facts)
    if shape not in _DEFAULTS:
        try:  # never with plug-ins: printing a table runs nobody's code
            _DEFAULTS[shape] = flat(parse(Spec, {**spec, "plugins": {}}).model_dump(mode="json"))
        except UserError:
            _DEFAULTS[shape] = {}
    return _DEFAULTS[shape] | facts


@cache
def head_defaults(name: str) -> Facts:
    try:
        return flat({"head": parse_head({"name": name}).model_dump(mode="json")})
    except UserError:
        return {}


def head_of(name: str, settings: Mapping[str, Any]) -> Facts:
    return head_defaults(name) | flat({"head": {"name": name, **settings}})


def key_of(name: str, known: Collection[str]) -> str:
    """The fact that a user means: by its name, as --set takes it, or by an end that fits no other."""
    name = name.strip()
    for spelling in name, _NAMES.get(name), name.removeprefix("test."), name.replace("train_", "train."):
        if spelling in known:
            return str(spelling)
    matches = sorted(key for key in known if key.endswith(f".{name}"))
    if len(matches) > 1:
        raise UserError(f"{name!r} fits several settings. Name one of: {', '.join(matches)}")
    if not matches:
        raise unknown("setting", name, known)
    return matches[0]


def text(value: Any) -> str:
    """A value as --set takes it."""
    if isinstance(value, tuple):
        return f"[{','.join(map(text, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)

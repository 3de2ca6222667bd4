"""A record's settings as flat facts, and where they depart from its method's recipe."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

from fsbench import catalog
from fsbench.data.cards import cards
from fsbench.errors import UserError, unknown
from fsbench.overrides import ALIASES, flatten, stack
from fsbench.planning import resolve
from fsbench.settings.base import BackboneSettings
from fsbench.settings.run import Protocol
from fsbench.spec import Spec, parse, parse_head

Facts = dict[str, Any]

# What decides the questions that a model is asked. Every other fact describes the model.
PROTOCOL = ("split", "ways", "queries", "episodes", "episode_seed", "imbalance")
TEST = ("task", "dataset", "fingerprint", "excluded", *PROTOCOL, "shots", "metric")
_NAMES = {full: short for short, full in ALIASES.items()}
_NAMES |= {"dataset": "trained_on", "fingerprint": "trained_fingerprint"}
# fsbench fills these in, so they are named only where nothing else tells two runs apart.
_DERIVED = (
    "trained_",
    "precision",
    "parent",
    "plugins",
    "revisions",
    "validation.ways",
    "validation.queries",
)


_DEFAULTS: dict[tuple[object, ...], Facts] = {}  # by a spec's shape: parsing a thousand would take a second


def _flat(values: Mapping[str, Any]) -> Facts:
    return {_NAMES.get(key, key): _frozen(value) for key, value in flatten(values).items() if value != {}}


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return _frozen(list(value.items()))
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def under(prefix: str, key: str) -> bool:
    return key.partition(".")[0] == prefix


def _is_term(key: str) -> bool:
    return under("terms", key) and key.count(".") == 1


def settings_of(spec: Mapping[str, Any]) -> Facts:
    """Every setting of a spec. One that was added after the record was written is at its default."""
    facts = _flat(spec) | {f"terms.{name}": True for name in spec["terms"]}
    shape = (facts["backbone"], facts["head"], *facts)
    if shape not in _DEFAULTS:
        try:  # never with plug-ins: printing a table runs nobody's code
            _DEFAULTS[shape] = _flat(parse(Spec, {**spec, "plugins": {}}).model_dump(mode="json"))
        except UserError:
            _DEFAULTS[shape] = {}
    return _DEFAULTS[shape] | facts


@cache
def _head_defaults(name: str) -> Facts:
    try:
        return _flat({"head": parse_head({"name": name}).model_dump(mode="json")})
    except UserError:
        return {}


def head_of(name: str, settings: Mapping[str, Any]) -> Facts:
    return _head_defaults(name) | _flat({"head": {"name": name, **settings}})


@cache
def _usual(method: str, preset: str, dataset: str, backbone: str | None, terms: tuple[str, ...]) -> Facts:
    try:
        lineage = catalog.lineage(catalog.recipes()[method])
        layers = [catalog.preset(preset), cards()[dataset].settings if dataset in cards() else {}]
        for recipe in lineage:
            layers += [recipe.settings, recipe.presets.get(preset, {})]
        own = stack(layers)
        values = stack(
            [own, {"backbone": backbone} if backbone else {}, {"terms": {name: {} for name in terms}}]
        )
        spec = {key: value for key, value in values.items() if key in Spec.model_fields}
        spec |= {"method": method, "preset": preset, "dataset": dataset, "fingerprint": "", "plugins": {}}
        facts = _flat(resolve(spec | {"precision": "float32"}, gpu=False).model_dump(mode="json"))
    except (KeyError, UserError):  # a user's own recipe, a frozen backbone or a plug-in
        return {}
    facts |= {f"terms.{name}": term not in (None, False) for name, term in own.get("terms", {}).items()}
    facts |= parse(Protocol, own.get("test", {})).model_dump(include={*PROTOCOL, "pca", "retrieval"})
    start = own.get("start_from")
    return facts | {
        "backbone": own["backbone"]["name"],
        "start_from": start and str(start).removesuffix(".toml"),
    }


def usual(facts: Facts) -> Facts:
    """What the method's recipe gives when no flag is typed. It is empty where fsbench has no such recipe."""
    terms = tuple(key[6:] for key in facts if _is_term(key))
    return _usual(facts["method"], facts["preset"], facts["trained_on"], facts["backbone"], terms)


def heads(facts: Facts) -> tuple[Facts, Facts]:
    """The head that was scored and the one that was trained, both under the keys `head.*`."""
    scored = {key: value for key, value in facts.items() if under("head", key)}
    trained = {
        key.removeprefix("trained_"): value for key, value in facts.items() if under("trained_head", key)
    }
    return scored, trained or scored


def head_departures(head: Facts, expected: Facts) -> Facts:
    if head["head"] != expected.get("head"):
        expected = _head_defaults(head["head"]) | {"head": None}
    return {key: value for key, value in head.items() if expected.get(key, ...) != value}


def backbone_departures(facts: Facts) -> Facts:
    """How a bare backbone differs from what `fsbench eval --backbone` gives."""
    built_in = catalog.components(BackboneSettings).get(facts["backbone"])
    plain = (built_in or BackboneSettings)(name=facts["backbone"], pretrained=not built_in)
    expected = _flat({"backbone": plain.model_dump(mode="json")})
    return {key: facts[key] for key in expected if facts.get(key, expected[key]) != expected[key]}


def departures(facts: Facts) -> Facts:
    """The settings of a model that were not left to its recipe."""
    expected = usual(facts) or facts | _head_defaults("prototypes") | {"pca": None}
    found = {
        key: value
        for key, value in facts.items()
        if expected.get(key, ...) != value
        and key not in TEST
        and key != "seed"
        and not key.startswith(_DERIVED)
        if not under("head", key)
    }
    found |= {
        key: False for key, value in expected.items() if value is True and _is_term(key) and key not in facts
    }
    if "image_size" in found and facts["store_size"] == facts["image_size"]:
        found.pop("store_size", None)
    if not facts["validation.count"]:  # a dataset without validation classes decides this
        found = {key: value for key, value in found.items() if not under("validation", key)}
    scored, trained = heads(facts)
    if scored != trained:
        found |= {f"trained_{key}": value for key, value in head_departures(trained, expected).items()}
    return found | head_departures(scored, expected)


@cache
def _card_protocol(dataset: str) -> Facts:
    settings = cards()[dataset].settings if dataset in cards() else {}
    return Protocol().model_dump() | stack([settings]).get("test", {})


def protocol_departures(facts: Facts, by_run: bool = False) -> Facts:
    """How a test differs from that of a plain `fsbench eval`, or of a plain `fsbench run`."""
    expected = _card_protocol(facts["dataset"]) | (usual(facts) if by_run else {})
    asked = facts | ({"retrieval": True} if facts["task"] == "retrieval" else {})
    return {
        key: asked[key]
        for key in (*PROTOCOL, "retrieval", "pca")
        if asked.get(key, expected[key]) != expected[key]
    }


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

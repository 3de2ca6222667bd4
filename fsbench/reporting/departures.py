"""Where a run departs from its method's recipe: the flags that were typed, found again from its record."""

from functools import cache

from fsbench import catalog
from fsbench.data.cards import cards
from fsbench.errors import UserError
from fsbench.overrides import stack
from fsbench.planning import resolve
from fsbench.reporting.facts import PROTOCOL, TEST, Facts, flat, head_defaults, is_term, under
from fsbench.settings.base import BackboneSettings
from fsbench.settings.run import Protocol
from fsbench.spec import Spec, parse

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


@cache
def _usual(method: str, preset: str, dataset: str, backbone: str, terms: tuple[str, ...]) -> Facts:
    try:
        lineage = catalog.lineage(catalog.recipes()[method])
        layers = [catalog.preset(preset), cards()[dataset].settings if dataset in cards() else {}]
        for recipe in lineage:
            layers += [recipe.settings, recipe.presets.get(preset, {})]
        own = stack(layers)
        values = stack([own, {"backbone": backbone, "terms": {name: {} for name in terms}}])
        spec = {key: value for key, value in values.items() if key in Spec.model_fields}
        spec |= {"method": method, "preset": preset, "dataset": dataset, "fingerprint": "", "plugins": {}}
        facts = flat(resolve(spec | {"precision": "float32"}, gpu=False).model_dump(mode="json"))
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
    terms = tuple(key[6:] for key in facts if is_term(key))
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
        expected = head_defaults(head["head"]) | {"head": None}
    return {key: value for key, value in head.items() if expected.get(key, ...) != value}


def backbone_departures(facts: Facts) -> Facts:
    """How a bare backbone differs from what `fsbench eval --backbone` gives."""
    built_in = catalog.components(BackboneSettings).get(facts["backbone"])
    plain = (built_in or BackboneSettings)(name=facts["backbone"], pretrained=not built_in)
    expected = flat({"backbone": plain.model_dump(mode="json")})
    return {key: facts[key] for key in expected if facts.get(key, expected[key]) != expected[key]}


def departures(facts: Facts) -> Facts:
    """The settings of a model that were not left to its recipe."""
    expected = usual(facts) or facts | head_defaults("prototypes") | {"pca": None}
    changed = [key for key, value in facts.items() if expected.get(key, ...) != value and key not in TEST]
    found = {key: facts[key] for key in changed if not key.startswith((*_DERIVED, "head", "seed"))}
    found |= {key: False for key in expected.keys() - facts.keys() if is_term(key) and expected[key]}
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

"""Layers of settings, the later winning: preset, dataset card, recipe, flags."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

from fsbench.errors import UserError
from fsbench.settings.base import BackboneSettings

ALIASES = {
    "beta": "terms.contrastive.weight",
    "lr": "optimizer.lr",
    "steps": "train.steps",
    "backbone": "backbone.name",
    "head": "head.name",
    "optimizer": "optimizer.name",
}
_WORDS = {"none": None, "null": None, "true": True, "false": False}


def parse_value(text: str) -> Any:
    """A TOML value, `none`, or else the text itself."""
    if (word := text.strip().lower()) in _WORDS:
        return _WORDS[word]
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """What `--set key=value` was given."""
    values = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (equals and key.strip()):
            raise UserError(f"--set takes key=value, as in --set beta=1, not {assignment!r}.")
        values[key.strip()] = parse_value(text)
    return values


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """{"beta": 1, "train.ways": 5} as nested tables."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        for part in reversed((key if isinstance(value, Mapping) else ALIASES.get(key, key)).split(".")):
            value = {part: value}
        if isinstance(terms := value.get("terms"), dict):  # `true` adds a term, and keeps what it has
            value["terms"] = {name: {} if term is True else term for name, term in terms.items()}
        if isinstance(value.get("stage"), dict):
            value["stage"] = nest(value["stage"])
        nested = merge(nested, value)
    return nested


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as {"train.ways": 5}."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def merge(base: Mapping[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in layer.items():
        below = merged.get(key)
        merged[key] = (
            merge(below if isinstance(below, dict) else {}, value) if isinstance(value, dict) else value
        )
    return merged


def stack(layers: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Merge the layers. Another head or backbone, or any image size, drops what fitted the old one."""
    values: dict[str, Any] = {}
    for layer in map(nest, layers):
        if "image_size" in layer:
            values.pop("store_size", None)
        for key, shared in ("head", {}), ("backbone", BackboneSettings.model_fields):
            old, new = values.get(key, {}), layer.get(key, {})
            if new.get("name", old.get("name")) != old.get("name"):
                values[key] = {name: value for name, value in old.items() if name in shared}
        values = merge(values, layer)
    return values

"""What a run is: one frozen value, whose hash names it."""

from collections.abc import Mapping
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, SerializeAsAny, ValidationError, model_validator

from fsbench import catalog
from fsbench.errors import UserError, unknown
from fsbench.files import digest, slug
from fsbench.settings.base import BackboneSettings, Component, HeadSettings, Settings, TermSettings
from fsbench.settings.run import ImageSize, Optimizer, Precision, Protocol, Runtime, Seed, Train, Validation

Group = TypeVar("Group", bound=Settings)


def parse(group: type[Group], values: Any, prefix: str = "") -> Group:
    """Validate settings, and put the first fault in the user's terms."""
    try:
        return group.model_validate(values)
    except ValidationError as failure:
        error = failure.errors()[0]
    *parents, last = map(str, error["loc"] or ("",))
    key = ".".join(filter(None, [prefix, *parents, last]))
    if error["type"] == "extra_forbidden":
        raise unknown("setting", key, _keys(group, prefix))
    if error["type"] == "missing":
        raise UserError(f"The setting {key} is missing.")
    is_group = error["type"] in ("model_type", "dict_type")
    fault = f"it is a group of settings, to be set one by one as {key}.NAME" if is_group else error["msg"]
    raise UserError(f"Bad setting {key} = {error['input']!r}: {fault}.")


def _keys(group: type[BaseModel], prefix: str) -> list[str]:
    keys = []
    for name, field in group.model_fields.items():
        keys.append(key := f"{prefix}.{name}".lstrip("."))
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings):
                keys += _keys(kind, key)
    return keys


def parse_head(values: Mapping[str, Any], plugins: Mapping[str, str] | None = None) -> HeadSettings:
    heads = catalog.components(HeadSettings, plugins)
    if (name := str(values.get("name", ""))) not in heads:
        raise unknown("head", name, heads)
    return parse(heads[name], values, "head")


def _parse_backbone(values: Mapping[str, Any], plugins: Mapping[str, str] | None) -> BackboneSettings:
    backbones = catalog.components(BackboneSettings, plugins)
    return parse(backbones.get(str(values.get("name")), backbones["timm"]), values, "backbone")


def _parse_term(name: str, values: Any, plugins: Mapping[str, str] | None) -> TermSettings:
    terms = catalog.components(TermSettings, plugins)
    if name not in terms:
        raise unknown("loss term", name, terms)
    return parse(terms[name], values, f"terms.{name}")


class Spec(Settings):
    """Everything that changes a run's weights."""

    method: str
    preset: str
    seed: Seed = 0
    dataset: str
    fingerprint: str
    image_size: ImageSize
    store_size: ImageSize  # images are stored at this size, and augmented from it
    precision: Precision = "float32"
    backbone: SerializeAsAny[BackboneSettings]
    head: SerializeAsAny[HeadSettings]
    terms: dict[str, SerializeAsAny[TermSettings]] = {}  # noqa: RUF012 (pydantic copies defaults)
    train: Train = Train()
    optimizer: Optimizer = Optimizer()
    validation: Validation = Validation()
    parent: str | None = None  # the run whose encoder this one starts from
    plugins: dict[str, str] = {}  # noqa: RUF012
    revisions: dict[str, int] = {}  # noqa: RUF012

    @model_validator(mode="before")
    @classmethod
    def _find_components(cls, values: Any) -> Any:
        values, plugins = dict(values), values.get("plugins")
        for key, parser in ("backbone", _parse_backbone), ("head", parse_head):
            if isinstance(values.get(key), dict):
                values[key] = parser(values[key], plugins)
        if isinstance(terms := values.get("terms"), dict):  # sorted: their order decides their random numbers
            values["terms"] = {name: _parse_term(name, terms[name], plugins) for name in sorted(terms)}
        return values

    @property
    def components(self) -> list[Component]:
        return [self.backbone, self.head, *self.terms.values()]

    @property
    def id(self) -> str:
        changed = self.model_dump(mode="json", exclude_defaults=True)
        return f"{slug(self.method)}-{slug(self.dataset)}-{digest(changed)}"


class Job(Settings):
    """A spec, with how to test it and how to run it. Its JSON is all that another machine needs."""

    spec: Spec
    test: Protocol = Protocol()
    runtime: Runtime = Runtime()
    stage: "Job | None" = None  # the job that makes `spec.parent`, where a recipe names one

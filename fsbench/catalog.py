"""Finds recipes, presets and components by name."""

import importlib
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import fsbench.settings
from fsbench import plugins
from fsbench.errors import UserError, unknown
from fsbench.files import read_toml, typed_path
from fsbench.paths import bundled
from fsbench.settings.base import Component

PRESETS = ("paper", "cpu", "smoke")
Kind = TypeVar("Kind", bound=Component)
_WANTED: dict[type, str] = {str: "text in quotes", list: "a list", dict: "a table"}


@dataclass(frozen=True)
class Recipe:
    name: str
    path: Path
    title: str
    description: str
    citation: str
    extends: str | None
    plugins: list[Path]
    settings: dict[str, Any]
    presets: dict[str, dict[str, Any]]


def read_recipe(path: Path) -> Recipe:
    values = read_toml(path)

    def take(key: str, kind: type, default: Any) -> Any:
        if key in values and not isinstance(values[key], kind):
            raise UserError(f"In {path}, {key} must be {_WANTED[kind]}.")
        return values.pop(key, default)

    presets = take("presets", dict, {})
    for name, section in presets.items():
        if name not in PRESETS or not isinstance(section, dict):
            raise unknown(f"preset section in {path}:", name, PRESETS)
    return Recipe(
        name=path.stem,
        path=path,
        title=take("title", str, "") or path.stem,
        description=take("description", str, ""),
        citation=take("citation", str, ""),
        extends=take("extends", str, None),
        plugins=[path.parent / str(name) for name in take("plugins", list, [])],
        presets=presets,
        settings=values,
    )


@cache
def recipes() -> dict[str, Recipe]:
    return {path.stem: read_recipe(path) for path in sorted(bundled("methods").glob("*.toml"))}


def recipe(name: str, beside: Path = Path()) -> Recipe:
    """A recipe by its path, its name or its title (`PN+VLCL`), in any letter case."""
    if is_path(name):
        return read_recipe(beside / typed_path(name))
    if known := _named(name):
        return known
    if (beside / name).is_file():
        raise UserError(f"The name of a recipe must end in .toml. Rename {name}.")
    raise unknown("method", name.lower(), recipes())


def is_path(name: str) -> bool:
    return name.lower().endswith(".toml")


def is_method(name: str) -> bool:
    return is_path(name) or _named(name) is not None


def _named(name: str) -> Recipe | None:
    spelling = _spelling(name)
    return next((it for it in recipes().values() if spelling in map(_spelling, (it.name, it.title))), None)


def _spelling(name: str) -> str:
    return re.sub(r"[\s+_-]+", "-", name.lower().replace("++", " plus plus")).strip("-")


def lineage(last: Recipe) -> list[Recipe]:
    """The recipes that `last` extends, the oldest first, and itself."""
    chain = [last]
    while chain[0].extends:
        base = recipe(chain[0].extends, chain[0].path.parent)
        if any(base.path.samefile(seen.path) for seen in chain):
            raise UserError(f"{last.path} extends itself, through {base.path}.")
        chain.insert(0, base)
    return chain


def preset(name: str) -> dict[str, Any]:
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return read_toml(bundled(f"methods/presets/{name}.toml"))


@cache
def _builtin_modules() -> list[ModuleType]:
    found = pkgutil.iter_modules(fsbench.settings.__path__, "fsbench.settings.")
    return [importlib.import_module(module.name) for module in found]


def components(kind: type[Kind], plugged: Mapping[str, str] | None = None) -> dict[str, type[Kind]]:
    """The settings classes of one kind by key: fsbench's own, and those of the plug-ins {name: hash}."""
    modules = _builtin_modules() + [plugins.load(*plugin) for plugin in sorted((plugged or {}).items())]
    found: dict[str, type[Kind]] = {}
    for value in (value for module in modules for value in vars(module).values()):
        declared = isinstance(value, type) and issubclass(value, kind) and "key" in vars(value)
        if declared and found.setdefault(value.key, value) is not value:
            raise UserError(f"Two components have the key {value.key!r}. Give {value.__name__} another.")
    return found

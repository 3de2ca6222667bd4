"""An ablation: every method on every dataset with every combination of settings."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from fsbench import catalog
from fsbench.data.prepare import find
from fsbench.data.store import Dataset
from fsbench.errors import UserError
from fsbench.launch.tasks import Task
from fsbench.overrides import ALIASES, parse_assignments, parse_value, stack
from fsbench.planning import plan
from fsbench.settings.base import HeadSettings

MOST_RUNS = 1000  # SLURM's usual limit on a job array

Axes = Mapping[str, Sequence[Any]]


def parse_names(words: Iterable[str]) -> list[str]:
    """`pn,cl` is two names, unless a file is called so."""
    return [name.strip() for word in words for name in ([word] if Path(word).exists() else _split(word))]


def parse_axes(assignments: Iterable[str], flags: Iterable[str] = ()) -> dict[str, list[Any]]:
    """`beta=1,2` and `beta=1 beta=2` give two values; `test.shots=[1,5]` gives one.

    `flags` are the settings that the command's other options have given.
    """
    taken = {ALIASES.get(key, key): "" for key in flags}
    axes: dict[str, list[Any]] = {}
    for assignment in assignments:
        [key] = parse_assignments([assignment])
        if taken.setdefault(ALIASES.get(key, key), key) != key:
            raise UserError(f"{key} is given in two ways. Give all its values in one place.")
        texts = _split(assignment.partition("=")[2])
        if not all(map(str.strip, texts)):
            raise UserError(f"{assignment!r} lacks a value. Write several as in beta=1,2, without spaces.")
        axes.setdefault(key, []).extend(map(parse_value, texts))
    return axes


def _split(text: str) -> list[str]:
    """At the commas outside brackets and quotes."""
    parts, depth = [""], 0
    for token in re.findall(r"""\"[^"]*"|'[^']*'|.""", text, flags=re.DOTALL):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return parts


def combinations(axes: Axes, times: int = 1) -> list[dict[str, Any]]:
    if (count := times * math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise UserError(f"That is {count:,} runs, and one command takes {MOST_RUNS:,}. Split it in several.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def spell(settings: Mapping[str, Any]) -> list[str]:
    """The settings as `--set` takes them."""
    return [f"{key}={spell_value(value)}" for key, value in settings.items()]


def spell_value(value: Any) -> str:
    return value if isinstance(value, str) and "," not in value else json.dumps(value, separators=(",", "="))


def expand(
    methods: Sequence[str],
    datasets: Sequence[str | Path | Dataset],
    axes: Axes | None = None,
    *,
    preset: str | None = None,
    plugin_files: Sequence[str | Path] = (),
    gpu: bool | None = None,
) -> list[Task]:
    """A checked task for each distinct cell. `axes` is as {"beta": [1, 2], "seed": [0, 1, 2]}.

    A setting of a loss term or a head goes only to the cells that have that part, if any has: `beta` over
    `pn` and `cl` trains `pn` once.
    """
    axes = axes or {}
    cells = list(product(methods, combinations(axes, len(methods) * len(datasets))))
    lacking = [_lacking(method, settings, preset) for method, settings in cells]
    nobodys = set(axes).intersection(*lacking)
    found = [data if isinstance(data, Dataset) else find(str(data)) for data in datasets]
    tasks: dict[str, Task] = {}
    for data, ((method, settings), lacks) in product(found, zip(cells, lacking, strict=True)):
        own = {key: value for key, value in settings.items() if key not in lacks - nobodys}
        job = plan(method, data, preset=preset, settings=own, plugin_files=plugin_files, gpu=gpu)
        varied = spell({key: value for key, value in own.items() if len(axes[key]) > 1})
        task = Task(job=job, label=" ".join([job.spec.method, data.name, *varied]))
        tasks.setdefault(task.key, task)
    return list(tasks.values())


def _lacking(method: str, settings: Mapping[str, Any], preset: str | None) -> set[str]:
    """The keys that adjust a loss term or a head which this cell does not have."""
    details = {
        key: path.split(".")
        for key in settings
        if re.match(r"terms\.[^.]+\.|head\.(?!name$)", path := ALIASES.get(key, key))
    }
    layers = [
        layer
        for recipe in catalog.lineage(catalog.recipe(method))
        for layer in (recipe.settings, recipe.presets.get(preset or "", {}))
    ]
    parts = stack([*layers, {key: value for key, value in settings.items() if key not in details}])
    return {key for key, path in details.items() if not _has(parts, path)}


def _has(parts: Any, path: list[str]) -> bool:
    if path[0] == "head":
        head = catalog.components(HeadSettings).get(str(parts.get("head", {}).get("name")))
        return head is None or path[1] in head.model_fields  # None: a plug-in's, which planning checks
    for name in path[:-1]:
        parts = parts.get(name) if isinstance(parts, dict) else None
    return parts is True or isinstance(parts, dict)

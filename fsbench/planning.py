"""From what a user asks for to a Job, refusing here whatever would fail later."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fsbench import catalog, hardware, plugins, records
from fsbench.catalog import Recipe
from fsbench.data.episodes import check_fit
from fsbench.data.prepare import find
from fsbench.data.store import Dataset
from fsbench.errors import UserError, unknown
from fsbench.evaluation.protocol import Test
from fsbench.files import typed_path
from fsbench.overrides import ALIASES, flatten, merge, nest, stack
from fsbench.records import Record
from fsbench.settings.base import BackboneSettings, TermSettings
from fsbench.settings.run import Protocol, Runtime
from fsbench.spec import Job, Spec, parse

_DERIVED = {"method", "preset", "dataset", "fingerprint", "parent", "plugins", "revisions"}
_ENCODER = ("backbone", "image_size", "store_size")
_MOST_STAGES = 8


@dataclass(frozen=True)
class _Request:
    lineage: list[Recipe]
    data: Dataset
    preset: str
    flags: Mapping[str, Any]
    plugin_files: list[str | Path]
    gpu: bool
    depth: int = 0  # how many runs wait for this one as their stage


def plan(
    method: str,
    dataset: str | Path | Dataset,
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    plugin_files: Iterable[str | Path] = (),
    gpu: bool | None = None,
) -> Job:
    """`settings` are the flags, as {"seed": 1, "train.ways": 10}. `gpu`: if the job runs elsewhere."""
    lineage, flags = catalog.lineage(catalog.recipe(method)), settings or {}
    if gpu is None:
        gpu = _has_gpu(parse(Runtime, nest(flags).get("runtime", {}), "runtime").device)
    preset = preset or ("paper" if gpu else "cpu")
    catalog.preset(preset)  # a misspelt one is refused before the dataset is prepared
    data = dataset if isinstance(dataset, Dataset) else find(str(dataset))
    return _plan(_Request(lineage, data, preset, flags, list(plugin_files), gpu))


def _has_gpu(device: str) -> bool:
    """A GPU that is named and absent is refused now, before --force has deleted anything."""
    if device in ("auto", "cpu"):
        return device == "auto" and hardware.has_gpu()
    from fsbench.devices import check_present

    check_present(device)
    return True


def _plan(request: _Request) -> Job:
    brought = [path for recipe in request.lineage for path in recipe.plugins]
    request = replace(request, plugin_files=[*request.plugin_files, *brought])
    layers, data = _layers(request), request.data
    start = stack([*layers, request.flags]).get("start_from")
    parent = _parent(str(start)) if start and not catalog.is_method(str(start)) else None
    if parent:
        layers.append({key: parent.spec[key] for key in _ENCODER})
    values = stack([*layers, request.flags])
    values.pop("start_from", None)
    stage = values.pop("stage", {})
    if not isinstance(stage, dict) or ("stage" in nest(request.flags) and (parent or not start)):
        raise UserError(
            "stage holds the settings of the method that start_from names, as in stage.steps=100."
        )

    job = _job(request, values, parent)
    trained_on = set().union(*data.identities("train").values()) if job.spec.train.steps else set()
    _check(job, data, trained_on | (parent.trained_on() if parent else set()))
    if start and not parent:
        job = _with_stage(job, request, str(start), stage)
    if job.spec.backbone.key == "timm" and not (records.run_folder(job.spec.id) / records.WEIGHTS).exists():
        from fsbench.backbones.timm_models import fetch

        fetch(job.spec.backbone)
    return job


def _layers(request: _Request) -> list[Mapping[str, Any]]:
    """All that lies under the flags. A path in a recipe leads from that recipe's folder."""
    layers: list[Mapping[str, Any]] = [catalog.preset(request.preset), request.data.settings]
    for recipe in request.lineage:
        for layer in recipe.settings, recipe.presets.get(request.preset, {}):
            if catalog.is_path(start := str(layer.get("start_from"))):
                layer = layer | {"start_from": str(recipe.path.parent / typed_path(start))}
            layers.append(layer)
    if any("beta" in layer for layer in (*layers, request.flags)):
        rest = [{key: layer[key] for key in layer if key != "beta"} for layer in (*layers, request.flags)]
        terms = stack(rest).get("terms")
        if not (isinstance(terms, dict) and isinstance(terms.get("contrastive"), dict)):
            raise UserError(f"beta weighs the contrastive loss, and {request.lineage[-1].name} has none.")
    return layers


def _parent(name: str) -> Record:
    """A job finds its parent by id, so that id must lead to these very weights."""
    parent = records.find_run(name)
    own = records.existing(parent.id)
    if not own or own.weights != parent.weights:
        raise UserError(f"To start from {parent.folder}, put it at {records.run_folder(parent.id)}.")
    return parent


def _job(request: _Request, values: dict[str, Any], parent: Record | None) -> Job:
    typed, data = flatten(nest(request.flags)), request.data
    if fixed := min(_DERIVED & values.keys(), default=None):
        fix = f"give it with --{fixed}" if fixed in ("method", "preset", "dataset") else "fsbench fills it in"
        raise UserError(f"{fixed} is not a setting: {fix}.")
    built_in = str(values["backbone"]["name"]) in catalog.components(BackboneSettings)
    if built_in and "backbone.pretrained" not in typed:
        values["backbone"].pop("pretrained", None)  # the recipe meant its own timm model
    test = parse(Protocol, values.pop("test", {}), "test")
    runtime = parse(Runtime, values.pop("runtime", {}), "runtime")
    stray = {key: values.pop(key) for key in list(values) if key not in Spec.model_fields}

    values |= {"method": request.lineage[-1].name, "preset": request.preset, "dataset": data.name}
    values |= {"fingerprint": data.fingerprint, "parent": parent.id if parent else None}
    values["plugins"] = (parent.spec["plugins"] if parent else {}) | plugins.register(*request.plugin_files)
    job = Job(spec=_fit(resolve(values, request.gpu), data, typed), test=test, runtime=runtime)
    if stray:
        raise _unknown_setting(min(flatten(stray)), job)
    if parent and job.spec.backbone.model_dump(mode="json") != parent.spec["backbone"]:
        raise UserError(f"A run that starts from {parent.id} must keep its backbone.")
    return job


def _unknown_setting(key: str, job: Job) -> UserError:
    """The usual mistake is to leave out the group, as in `episodes` for `test.episodes`."""
    known = flatten(job.spec.model_dump(exclude=_DERIVED) | job.model_dump(include={"test", "runtime"}))
    if meant := [name for name in known if name.endswith(f".{key}")]:
        return UserError(f"Unknown setting {key!r}. Did you mean {' or '.join(meant)}?")
    return unknown("setting", key, {*known, *ALIASES, "start_from"})


def _with_stage(job: Job, request: _Request, method: str, settings: dict[str, Any]) -> Job:
    """`job`, starting from a run of `method` that is trained first."""
    if request.depth == _MOST_STAGES:
        raise UserError(f"start_from goes round in a circle at {method}.")
    shared = job.spec.model_dump(mode="json", include={*_ENCODER, "seed", "precision"})
    shared |= job.model_dump(include={"test", "runtime"})
    if key := min(settings.keys() & shared.keys(), default=None):
        raise UserError(f"A stage shares its run's {key}. Set {key}, and not stage.{key}.")
    lineage, flags = catalog.lineage(catalog.recipe(method)), merge(settings, shared)
    stage = _plan(replace(request, lineage=lineage, flags=flags, depth=request.depth + 1))
    spec = job.spec.model_copy(update={"parent": stage.spec.id})
    return job.model_copy(update={"spec": spec, "stage": stage})


def resolve(values: dict[str, Any], gpu: bool) -> Spec:
    values = {"store_size": values.get("image_size")} | values
    if values.get("precision", "auto") == "auto":
        values["precision"] = hardware.best_precision(gpu)
    if isinstance(terms := values.get("terms"), dict):  # `rotation = false` drops a term
        known = catalog.components(TermSettings, values["plugins"])
        if misspelt := min(terms.keys() - known.keys(), default=None):
            raise unknown("loss term", misspelt, known)
        values["terms"] = {name: term for name, term in terms.items() if term not in (None, False)}
    if "head" not in values:
        raise UserError('The recipe names no head. Add head = "prototypes", or extends = "pn".')
    name = str(values["backbone"]["name"])
    if name in catalog.components(BackboneSettings, values["plugins"]):
        if values["backbone"].get("pretrained"):
            raise UserError(
                f"{name} has no pretrained weights. Use a timm model, or set backbone.pretrained=false."
            )
    elif "." in name:  # timm's tag for a set of weights
        values["backbone"] = {"pretrained": True} | values["backbone"]
    spec = parse(Spec, values)
    revisions = {part.key: part.revision for part in spec.components if part.revision}
    return spec.model_copy(update={"revisions": revisions})


def _fit(spec: Spec, data: Dataset, flags: Mapping[str, Any]) -> Spec:
    """Shrink to a small dataset what the user did not ask for and no test score is defined by."""
    train, validation = spec.train, spec.validation
    if "train.ways" not in flags:
        train = train.model_copy(update={"ways": max(2, min(train.ways, len(data.counts("train"))))})
    sizes = data.counts("val").values()
    if not (sizes and validation.count):
        validation = validation.model_copy(update={"count": 0, "keep": "last"})
    else:
        most = {"ways": max(2, len(sizes)), "queries": max(1, min(sizes) - train.shots)}
        validation = validation.model_copy(
            update={key: min(most[key], getattr(validation, key)) for key in most}
        )
    return spec.model_copy(update={"train": train, "validation": validation})


def _check(job: Job, data: Dataset, trained_on: set[str]) -> None:
    spec, train, validation = job.spec, job.spec.train, job.spec.validation
    if train.steps and not spec.terms:
        raise UserError(f"{spec.method} has no loss term to train. Add one, such as [terms.episodic].")
    for term in spec.terms.values():
        term.check(spec)
    if train.steps and any(term.uses_episodes for term in spec.terms.values()):
        check_fit(
            data.counts("train"), train.ways, train.shots, train.queries, f"{data.name} train", "train."
        )
    if validation.count:
        sizes = data.counts("val")
        check_fit(sizes, validation.ways, train.shots, validation.queries, f"{data.name} val", "validation.")
    if train.steps and job.test.split == "train":
        raise UserError(
            "A run is never scored on the classes that it was trained on: choose another test.split."
        )
    Test(data, job.test, trained_on)  # it refuses a protocol that the remaining classes cannot meet

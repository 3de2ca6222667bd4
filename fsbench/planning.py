"""From what a user asks for to a Job, refusing here whatever would fail later."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fsbench import catalog, hardware, plugins, records
from fsbench.data.episodes import check_fit
from fsbench.data.prepare import find
from fsbench.data.store import Dataset
from fsbench.errors import UserError
from fsbench.overrides import flatten, merge, nest, stack
from fsbench.settings.base import BackboneSettings
from fsbench.settings.run import Protocol, Runtime
from fsbench.spec import Job, Spec, parse

_DERIVED = {"method", "preset", "dataset", "fingerprint", "parent", "plugins", "revisions"}
_ENCODER = ("backbone", "image_size", "store_size")
_MOST_STAGES = 8


def plan(
    method: str,
    dataset: str | Path | Dataset,
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    plugin_files: Iterable[str | Path] = (),
    gpu: bool | None = None,
    _depth: int = 0,
) -> Job:
    """`settings` are the flags, as {"seed": 1, "train.ways": 10}. `gpu`: if the job runs elsewhere."""
    flags, plugin_files = nest(settings or {}), list(plugin_files)
    typed = flatten(flags)
    lineage = catalog.lineage(catalog.recipe(method))
    if gpu is None:
        gpu = typed.get("runtime.device") != "cpu" and hardware.has_gpu()
    preset = preset or ("paper" if gpu else "cpu")
    layers = [catalog.preset(preset)]
    data = dataset if isinstance(dataset, Dataset) else find(str(dataset))
    layers.append(data.settings)
    for recipe in lineage:
        layers += [recipe.settings, recipe.presets.get(preset, {})]
    if "beta" in (settings or {}) and "terms.contrastive.weight" not in flatten(stack(layers)):
        raise UserError(f"beta weighs the contrastive loss, and {lineage[-1].name} has none.")

    start = stack([*layers, flags]).get("start_from")
    parent = records.find_run(str(start)) if start and not _is_method(str(start)) else None
    if parent:
        layers.append({key: parent.spec[key] for key in _ENCODER})
    values = stack([*layers, flags])
    if (
        values["backbone"]["name"] in catalog.components(BackboneSettings)
        and "backbone.pretrained" not in typed
    ):
        values["backbone"].pop("pretrained", None)  # the recipe meant its own timm model
    values.pop("start_from", None)
    if fixed := _DERIVED & values.keys():
        raise UserError(f"{min(fixed)} is not a setting: fsbench fills it in.")
    test = parse(Protocol, values.pop("test", {}), "test")
    runtime = parse(Runtime, values.pop("runtime", {}), "runtime")
    stage_settings = values.pop("stage", {})
    if not isinstance(stage_settings, dict) or ("stage" in flags and not start):
        raise UserError(
            "stage holds the settings of the method that start_from names, as in stage.steps=100."
        )

    plugin_files += [path for recipe in lineage for path in recipe.plugins]
    values |= {"method": lineage[-1].name, "preset": preset, "dataset": data.name}
    values |= {"fingerprint": data.fingerprint, "parent": parent.id if parent else None}
    values["plugins"] = (parent.spec["plugins"] if parent else {}) | plugins.register(*plugin_files)
    spec = _fit(resolve(values, gpu), data, typed)
    if parent and spec.backbone.model_dump(mode="json") != parent.spec["backbone"]:
        raise UserError(f"A run that starts from {parent.id} must keep its backbone.")
    _check(spec, test, data)

    stage = None
    if start and not parent:
        if _depth == _MOST_STAGES:
            raise UserError(f"start_from goes round in a circle at {start}.")
        shared = spec.model_dump(mode="json", include={*_ENCODER, "seed", "precision"})
        shared |= {"test": test.model_dump(), "runtime": runtime.model_dump()}
        stage = plan(
            str(catalog.recipe(str(start), lineage[-1].path.parent).path),
            data,
            preset=preset,
            settings=merge(nest(stage_settings), shared),
            plugin_files=plugin_files,
            gpu=gpu,
            _depth=_depth + 1,
        )
        spec = spec.model_copy(update={"parent": stage.spec.id})
    return Job(spec=spec, test=test, runtime=runtime, stage=stage)


def _is_method(name: str) -> bool:
    return name.lower().endswith(".toml") or name.lower() in catalog.recipes()


def resolve(values: dict[str, Any], gpu: bool) -> Spec:
    values = {"store_size": values.get("image_size")} | values
    if values.get("precision", "auto") == "auto":
        values["precision"] = hardware.best_precision(gpu)
    if isinstance(terms := values.get("terms"), dict):  # `rotation = true` adds a term; `false` drops one
        values["terms"] = {
            name: {} if term is True else term for name, term in terms.items() if term not in (None, False)
        }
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


def _check(spec: Spec, test: Protocol, data: Dataset) -> None:
    train, validation = spec.train, spec.validation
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
    if train.steps and test.split == "train":
        raise UserError(
            "A run is never scored on the classes that it was trained on: choose another test.split."
        )
    for shots in test.shots:
        check_fit(
            data.counts(test.split), test.ways, shots, test.queries, f"{data.name} {test.split}", "test."
        )
    if spec.backbone.key == "timm":
        from fsbench.backbones.timm_models import fetch

        fetch(spec.backbone)  # type: ignore[arg-type]

"""What `eval`, `predict` and `export` work on: a finished run or a bare backbone, with a head."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsbench import catalog, hardware, plugins, records
from fsbench.data.store import Dataset
from fsbench.errors import UserError, unknown
from fsbench.overrides import nest, stack
from fsbench.planning import resolve
from fsbench.records import Record
from fsbench.settings.base import BackboneSettings, HeadSettings
from fsbench.settings.run import Runtime
from fsbench.spec import Spec, parse, parse_head

if TYPE_CHECKING:
    from fsbench.heads.base import Head
    from fsbench.model import Model

PRETRAINED_SIZE, UNTRAINED_SIZE = 224, 84
_OF_ANY = ("head", "test", "runtime")
_OF_BACKBONE = ("backbone", "image_size", "store_size", "precision", "seed")


@dataclass(frozen=True)
class Subject:
    run: Record | None
    spec: Spec
    head: HeadSettings
    runtime: Runtime
    plugins: dict[str, str]  # those that define the head

    @property
    def side(self) -> int:
        """New images are decoded as the training images were stored: at this size, inverted or not."""
        return min(self.spec.store_size, (self.run and self.run.dataset.max_side) or self.spec.store_size)

    @property
    def invert(self) -> bool:
        return bool(self.run and self.run.dataset.invert)

    def load(self) -> tuple["Model", "Head"]:
        """On the CPU, in evaluation mode."""
        from fsbench.model import Model, load_model

        model = load_model(self.run) if self.run else Model(self.spec).eval()
        try:
            return model, model.head_for(self.head).eval()
        except RuntimeError as error:
            if not self.head.needs_training:
                raise
            raise UserError(f"The run's weights do not fit this {self.head.name} head: {error}") from error


def choose(
    run: str | Path | Record | None,
    backbone: str | None = None,
    settings: Mapping[str, Any] | None = None,
    plugin_files: Iterable[str | Path] = (),
    data: Dataset | None = None,
) -> Subject:
    """`settings` is as {"head": "ridge"}. `data` is what a backbone is about to be scored on."""
    if (run is None) == (backbone is None):
        raise UserError("Name either a run or a --backbone" + ("." if run is None else f", not also {run}."))
    flags, plugged = nest(settings or {}), plugins.register(*plugin_files)
    allowed = _OF_ANY if backbone is None else _OF_ANY + _OF_BACKBONE
    for key in flags.keys() - allowed:
        if key not in Spec.model_fields:
            raise unknown("setting", key, allowed)
        raise UserError(f"{key} is fixed here. What can be set: {', '.join(allowed)}.")
    runtime = parse(Runtime, flags.pop("runtime", {}), "runtime")
    flags.pop("test", None)

    source = None if run is None else records.find_run(run.folder if isinstance(run, Record) else run)
    spec = parse(Spec, source.spec) if source else _frozen(str(backbone), flags, plugged, data, runtime)
    layers = [{"head": spec.head.model_dump(mode="json")}, {"head": flags.get("head", {})}]
    head = parse_head(stack(layers)["head"], available := spec.plugins | plugged)
    if head.needs_training and not (source and head.name == spec.head.name):
        raise UserError(f"The {head.name} head has weights to learn: it works only on a run trained with it.")
    used = {name: sha for name, sha in available.items() if sha == plugins.source_of(head)}
    return Subject(source, spec, head, runtime, used)


def usual_size(data: Dataset | None) -> int:
    """For a model that was not pretrained at a size of its own."""
    return (data.settings if data else {}).get("image_size", UNTRAINED_SIZE)


def _frozen(
    backbone: str, flags: Mapping[str, Any], plugged: dict[str, str], data: Dataset | None, runtime: Runtime
) -> Spec:
    """A backbone as it comes: a timm model pretrained and at 224 px, unless `flags` say otherwise."""
    pretrained = backbone not in catalog.components(BackboneSettings, plugged)
    defaults = {
        "backbone": {"name": backbone, "pretrained": pretrained},
        "head": "prototypes",
        "image_size": PRETRAINED_SIZE if pretrained else usual_size(data),
    }
    values = stack([defaults, flags]) | {"method": "frozen", "preset": "frozen", "plugins": plugged}
    values |= {"dataset": data.name if data else "", "fingerprint": data.fingerprint if data else ""}
    return resolve(values, runtime.device != "cpu" and hardware.has_gpu())

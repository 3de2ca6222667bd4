"""Scores a finished run or a bare backbone on any dataset with any head, in a record of its own."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fsbench import catalog, hardware, plugins, records
from fsbench.data.prepare import find
from fsbench.data.store import Dataset, load
from fsbench.errors import UserError
from fsbench.evaluation.protocol import Test
from fsbench.files import digest, slug
from fsbench.overrides import nest, stack
from fsbench.planning import resolve
from fsbench.records import Record, Score, Source
from fsbench.runner import exclusive
from fsbench.settings.base import BackboneSettings, HeadSettings
from fsbench.settings.run import Protocol, Runtime
from fsbench.spec import Spec, parse, parse_head

PRETRAINED_SIZE, UNTRAINED_SIZE = 224, 84


def evaluate(
    run: str | Path | None = None,
    *,
    backbone: str | None = None,
    dataset: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    plugin_files: Iterable[str | Path] = (),
    force: bool = False,
) -> tuple[Record, list[Score]]:
    """The record, and those of its scores that were asked for. `settings` is as {"head": "ridge", "test.ways": 10}."""
    if (run is None) == (backbone is None):
        raise UserError("Name either a run or a --backbone.")
    source = records.find_run(run) if run else None
    if dataset:
        data = find(str(dataset))
    elif source:
        data = load(source.dataset.name, source.dataset.fingerprint)
    else:
        raise UserError("Name the dataset to score the backbone on, with --dataset.")
    flags, plugged = nest(settings or {}), plugins.register(*plugin_files)
    protocol = parse(Protocol, stack([data.settings, flags]).get("test", {}), "test")
    runtime = parse(Runtime, flags.get("runtime", {}), "runtime")
    encoder_flags = {key: value for key, value in flags.items() if key not in ("head", "test", "runtime")}
    if source and encoder_flags:
        raise UserError(
            f"A run's {min(encoder_flags)} is fixed. Only head.*, test.* and runtime.* can be set."
        )
    spec = parse(Spec, source.spec) if source else frozen_spec(str(backbone), encoder_flags, plugged, data)

    own = spec.head.model_dump(mode="json")
    head = parse_head(stack([{"head": own}, {"head": flags.get("head", {})}])["head"], spec.plugins | plugged)
    if head.needs_training and not (source and head.name == spec.head.name):
        raise UserError(f"The {head.name} head has weights to learn: it scores only a run trained with it.")
    test = Test(data, protocol, source.trained_on() if source else ())

    identity = [
        spec.id,
        data.fingerprint,
        head.model_dump(mode="json", exclude_defaults=True),
        head.revision,
        plugged,
    ]
    record_id = (
        f"eval-{slug(spec.method if source else spec.backbone.name)}-{slug(data.name)}-{digest(identity)}"
    )
    with exclusive(record_id):
        record = None if force else records.existing(record_id)
        if not record or (source and record.weights != source.weights):
            record = Record(
                id=record_id,
                kind="eval",
                status="finished",
                run=source.id if source else None,
                spec=source.spec if source else spec.model_dump(mode="json"),
                dataset=Source.of(data),
                folder=records.run_folder(record_id),
            )
        if not test.is_done(record):
            _score(record, source, spec, head, test, runtime)
    return record, test.scores_in(record)


def frozen_spec(
    backbone: str, flags: Mapping[str, Any], plugged: dict[str, str], data: Dataset | None = None
) -> Spec:
    """A backbone as it comes: a timm model pretrained and at 224 px, unless `flags` say otherwise."""
    pretrained = backbone not in catalog.components(BackboneSettings, plugged)
    size = (
        PRETRAINED_SIZE if pretrained else (data.settings if data else {}).get("image_size", UNTRAINED_SIZE)
    )
    defaults = {
        "backbone": {"name": backbone, "pretrained": pretrained},
        "head": "prototypes",
        "image_size": size,
    }
    values = stack([defaults, flags])
    values |= {"method": "frozen", "preset": "frozen", "plugins": plugged}
    values |= {"dataset": data.name if data else "", "fingerprint": data.fingerprint if data else ""}
    return resolve(values, hardware.has_gpu())


def _score(
    record: Record, run: Record | None, spec: Spec, head: HeadSettings, test: Test, runtime: Runtime
) -> None:
    from fsbench import environment
    from fsbench.devices import use_device
    from fsbench.evaluation.scoring import score_model
    from fsbench.model import Model, load_model

    device, model = use_device(runtime.device), load_model(run) if run else Model(spec)
    score_model(record, model, model.head_for(head), test, device)
    record.environment, record.weights = environment.describe(device), run.weights if run else None
    record.write()

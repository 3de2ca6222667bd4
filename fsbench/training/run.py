"""Takes a job from wherever it stands to a finished record."""

import torch

from fsbench import environment, plugins, records, tensors
from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.data.store import Dataset
from fsbench.devices import use_device
from fsbench.errors import UserError, describe
from fsbench.evaluation.protocol import Test
from fsbench.evaluation.scoring import score_model
from fsbench.evaluation.validation import validator
from fsbench.model import Model, load_model
from fsbench.objectives.base import Context
from fsbench.observer import Observer, Stopped
from fsbench.records import Record, Source, Training
from fsbench.spec import Job
from fsbench.training.loop import train
from fsbench.training.trainer import Trainer


def complete(job: Job, observer: Observer) -> Record:
    data, device = store.load(job.spec.dataset, job.spec.fingerprint), use_device(job.runtime.device)
    record = records.existing(job.spec.id)
    if record and record.status == "finished":  # only its scores on this protocol are missing
        model = load_model(records.find_run(record.folder))
        score_model(record, model, model.head, Test(data, job.test, record.trained_on()), device)
        record.write()
        return record

    record = _begin(job, data, device, record)
    try:
        test = Test(data, job.test, record.trained_on())
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            model = _train(job, data, device, record, observer)
        observer.scoring()
        score_model(record, model, model.head, test, device)
    except Stopped:
        raise
    except torch.OutOfMemoryError:
        message = (
            "The GPU ran out of memory. --set runtime.recompute=true needs far less, for the same result."
        )
        _fail(record, message)
        raise UserError(message) from None
    except Exception as error:
        _fail(record, describe(error))
        raise
    record.status = "finished"
    record.write()
    return record


def _begin(job: Job, data: Dataset, device: torch.device, unfinished: Record | None) -> Record:
    spec = job.spec
    record = Record(
        id=spec.id,
        status="running",
        spec=spec.model_dump(mode="json"),
        dataset=Source.of(data),
        environment=environment.describe(device),
        folder=records.run_folder(spec.id),
    )
    if unfinished and (record.folder / records.CHECKPOINT).exists():
        earlier = [*unfinished.environment.pop("resumed_from", []), unfinished.environment]
        if others := [each for each in earlier if each != record.environment]:
            record.environment["resumed_from"] = others
    trained_on = set().union(*data.identities("train").values()) if spec.train.steps else set()
    if spec.parent:
        trained_on |= records.find_run(spec.parent).trained_on()
    record.write_beside(records.CLASSES, {"trained_on": sorted(trained_on)})
    plugins.copy_into(record.folder, spec.plugins)
    record.write()
    return record


def _fail(record: Record, message: str) -> None:
    record.status, record.error, record.scores, record.retrieval = "failed", message, [], []
    record.write()


def _train(job: Job, data: Dataset, device: torch.device, record: Record, observer: Observer) -> Model:
    spec = job.spec
    model = Model(spec, trained=bool(spec.parent))
    if spec.parent:
        inherited, _ = tensors.read(records.find_run(spec.parent).folder / records.WEIGHTS)
        model.encoder.load_state_dict(tensors.under("encoder.", inherited))
    model.encoder.backbone.recompute = job.runtime.recompute
    split = data.split("train", spec.store_size)
    context = Context(spec, model.to(device), split, Images(split.images, device), device)
    validate = validator(context, data)

    if spec.train.steps:
        trainer = Trainer(context)
        history = train(trainer, validate, record, job.runtime, observer)
        record.reports = {name: report for name, term in trainer.terms.items() if (report := term.report())}
        artifacts = {
            f"{name}.{key}": value
            for name, term in trainer.terms.items()
            for key, value in term.artifacts().items()
        }
        if artifacts:
            tensors.write(record.folder / records.ARTIFACTS, artifacts)
        if history.kept:
            model.load_state_dict(history.kept)
        images_per_step = round(history.images / history.steps)
        record.train = Training(
            steps=history.steps, images_per_step=images_per_step, seconds=round(history.seconds, 1)
        )
        record.validation = history.choice
        record.write_beside(records.CURVES, history.summary())
    elif spec.validation.count:
        record.validation = validate(0)

    tensors.write(record.folder / records.WEIGHTS, model.state_dict())
    record.weights = tensors.fingerprint(model.state_dict())
    return model

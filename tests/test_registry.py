"""What must hold for every recipe, head and backbone, so that a new one is tested for free."""

import shutil

import pytest
import torch

from fsbench import catalog, records, runner, tensors
from fsbench.heads.base import grouped_labels
from fsbench.model import Model
from fsbench.observer import Observer
from fsbench.planning import plan
from fsbench.settings.base import BackboneSettings, HeadSettings
from fsbench.training import checkpoint
from fsbench.training.trainer import Trainer

METHODS = [name for name, it in catalog.recipes().items() if it.settings.get("train", {}).get("steps") != 0]
HEADS = catalog.components(HeadSettings)
BACKBONES = [*(catalog.components(BackboneSettings).keys() - {"timm"}), "resnet10t"]


class Killed(BaseException):
    """Like SIGKILL, it gives the run no chance to tidy up."""


def outcome(record):
    weights, _ = tensors.read(record.folder / records.WEIGHTS)
    curves = record.read_beside(records.CURVES)
    return (
        tensors.fingerprint(weights),
        record.scores,
        record.validation,
        record.train.images_per_step,
        curves,
    )


@pytest.mark.parametrize("method", METHODS)
def test_a_run_repeats_itself_exactly_even_if_killed_in_every_step(method, tiny_job, results, monkeypatch):
    job = tiny_job(method, {"runtime.checkpoint_seconds": 0})
    undisturbed = outcome(runner.execute(job))
    shutil.rmtree(results)

    step, killed = Trainer.step, set()

    def step_and_die_once(self, index):
        taken = step(self, index)
        if (self.context.spec.id, index) not in killed:
            killed.add((self.context.spec.id, index))
            raise Killed
        return taken

    monkeypatch.setattr(Trainer, "step", step_and_die_once)
    while not runner.finished(job):
        torch.manual_seed(len(killed))
        try:
            runner.execute(job)
        except Killed:
            continue
    assert {(job.spec.id, index) for index in range(4)} <= killed
    assert outcome(runner.finished(job)) == undisturbed


def test_a_run_killed_at_any_write_ends_the_same(tiny_job, results, monkeypatch):
    job = tiny_job("vlcl", {"runtime.checkpoint_seconds": 0, "train.steps": 2})
    undisturbed = outcome(runner.execute(job))
    replace, writes = type(results).replace, []

    def die_at_write(scratch, target):
        if results in target.parents:
            writes.append(target.name)
            if len(writes) == fatal:
                raise Killed
        return replace(scratch, target)

    monkeypatch.setattr(type(results), "replace", die_at_write)
    for fatal in range(1, 11):  # noqa: B007
        shutil.rmtree(results)
        writes.clear()
        with pytest.raises(Killed):
            runner.execute(job)
        assert outcome(runner.execute(job)) == undisturbed
    assert writes[9] == records.RECORD, "the last write of a run was not reached"


def test_resuming_repeats_no_saved_step(tiny_job, monkeypatch):
    class Watcher(Observer):
        def started(self, record, step):
            starts.append(step)

    job, starts, save = tiny_job("pn", {"runtime.checkpoint_seconds": 0}), [], checkpoint.save

    def save_and_die(*given):
        save(*given)
        raise Killed

    monkeypatch.setattr(checkpoint, "save", save_and_die)
    for _ in range(3):
        with pytest.raises(Killed):
            runner.execute(job, Watcher())
    assert starts == [0, 1, 2]


def test_another_seed_gives_other_weights_on_the_same_episodes(tiny_job):
    first, second = (runner.execute(tiny_job("pn", {"seed": seed})) for seed in (0, 1))
    assert first.weights != second.weights
    assert [score.episodes_id for score in first.scores] == [score.episodes_id for score in second.scores]


@pytest.mark.parametrize("preset", ["paper", "cpu"])
@pytest.mark.parametrize("method", METHODS)
def test_every_recipe_resolves_at_every_preset(method, preset, monkeypatch):
    monkeypatch.setattr("fsbench.backbones.timm_models.fetch", lambda settings: None)
    job = plan(method, "demo", preset=preset)
    assert type(job).model_validate_json(job.model_dump_json()).spec.id == job.spec.id
    assert catalog.recipes()[method].description


@pytest.mark.parametrize("backbone", sorted(BACKBONES))
def test_every_backbone_takes_a_step_of_learned_views(backbone, trainer):
    settings = {"backbone": backbone, "train": {"steps": 1, "ways": 2, "queries": 1}}
    logged = trainer("vlcl", settings | {"image_size": 64 if backbone == "resnet10t" else 16}).step(0).logged
    assert 0 < logged["views.gradient_norm"] < torch.inf


@pytest.fixture(params=list(HEADS))
def episode(request, tiny_job):
    """A head, and its inputs for three episodes."""
    model = Model(tiny_job("pn", {"head": request.param, "image_size": 32}).spec).double().eval()
    torch.manual_seed(0)
    looks = torch.rand(3, 1, 4, 3, 32, 32, dtype=torch.float64)  # [episodes, images of a class, ways, ...]
    images = (looks + 0.7 * torch.rand(3, 7, 4, 3, 32, 32, dtype=torch.float64)).transpose(1, 2) / 1.7
    with torch.no_grad():
        inputs = model.encoder.encode(images.flatten(0, 2), model.spec.head.input)
        model.head.calibrate(inputs)
        inputs = inputs.unflatten(0, (3, 4, 7))
        yield (
            model.head,
            inputs[:, :, :2].flatten(1, 2),
            grouped_labels(3, 4, 2, inputs),
            inputs[:, :, 2:].flatten(1, 2),
        )


def test_no_prediction_depends_on_the_order_of_the_queries(episode):
    head, support, labels, query = episode
    order, logits = torch.randperm(20), head(support, labels, query)
    assert logits.shape == (3, 20, 4)
    assert logits.std(1).min() > 0
    torch.testing.assert_close(head(support, labels, query[:, order]), logits[:, order])


def test_no_prediction_depends_on_the_other_episodes(episode):
    head, *inputs = episode
    torch.testing.assert_close(head(*(part[1:2] for part in inputs)), head(*inputs)[1:2])


def test_only_a_transductive_head_looks_at_the_other_queries(episode):
    head, support, labels, query = episode
    alone, together = head(support, labels, query[:, :6]), head(support, labels, query)[:, :6]
    assert torch.allclose(alone, together, rtol=1e-7, atol=1e-9) != head.settings.transductive

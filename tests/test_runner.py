import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from fsbench import environment, records, runner, tensors
from fsbench.data import store
from fsbench.data.episodes import Sampler
from fsbench.errors import UserError
from fsbench.model import load_model
from fsbench.observer import Observer, Stopped
from fsbench.settings.run import Optimizer
from fsbench.training import run as training_run
from fsbench.training.optimizer import build_optimizer, learning_rate
from fsbench.training.trainer import Trainer


@pytest.fixture
def steps_taken(monkeypatch):
    taken, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self, index: taken.append(index) or step(self, index))
    return taken


def test_the_score_is_that_of_a_plain_loop_over_episodes(tiny_job):
    record = runner.execute(tiny_job("pn", {"test.episodes": 30}))
    split = store.load("demo", record.dataset.fingerprint).split("test", 16)
    with torch.no_grad():
        features = load_model(record).encoder(torch.tensor(split.images).permute(0, 3, 1, 2) / 255).numpy()
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    for score in record.scores:
        episodes, accuracies = Sampler(split.labels, 0).sample(range(30), 5, score.shots, 3), []
        for support, query in zip(episodes.support, episodes.query, strict=True):
            classes = np.unique(split.labels[support])
            means = np.stack([features[support[split.labels[support] == c]].mean(0) for c in classes])
            answers = classes[(features[query] @ means.T / np.linalg.norm(means, axis=1)).argmax(1)]
            accuracies.append(100 * np.mean(answers == split.labels[query]))
        assert record.episode_accuracies(score) == pytest.approx(accuracies)
        assert score.accuracy == pytest.approx(np.mean(accuracies), abs=1e-4)
        assert score.ci95 == pytest.approx(2.0452 * np.std(accuracies, ddof=1) / 30**0.5, abs=1e-3)


def test_training_beats_the_untrained_backbone(tiny_job):
    settings = {"image_size": 32, "backbone.channels": 16, "train.ways": 10, "test.episodes": 300}
    untrained, trained = (runner.execute(tiny_job("pn", settings | {"train.steps": n})) for n in (0, 100))
    assert trained.scores[1].accuracy > untrained.scores[1].accuracy + 10


def test_finished_work_is_not_repeated_and_a_new_protocol_adds_scores(tiny_job, steps_taken):
    first = runner.execute(tiny_job())
    assert runner.execute(tiny_job()) == first
    more = runner.execute(tiny_job("pn", {"test.shots": 2}))
    assert [score.shots for score in more.scores] == [1, 5, 2]
    assert more.scores[:2] == first.scores
    assert steps_taken == [0, 1, 2, 3]


def test_two_submissions_do_the_work_once(tiny_job, steps_taken):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(runner.execute, [tiny_job()] * 2)
    assert first == second
    assert steps_taken == [0, 1, 2, 3]


def test_a_stopped_run_checkpoints_and_resumes(tiny_job, steps_taken):
    class Stopper(Observer):
        def should_stop(self):
            return len(steps_taken) == 3

    with pytest.raises(Stopped):
        runner.execute(tiny_job(), Stopper())
    assert records.existing(tiny_job().spec.id).status == "running"
    assert runner.execute(tiny_job()).status == "finished"
    assert steps_taken == [0, 1, 2, 3]


def test_a_resumed_run_names_all_the_code_that_trained_it(tiny_job, monkeypatch):
    class Stopper(Observer):
        def should_stop(self):
            return True

    for commit in "aabc":
        monkeypatch.setattr(environment, "revision", lambda commit=commit: {"commit": commit})
        with pytest.raises(Stopped):
            runner.execute(tiny_job(), Stopper())
    found = runner.execute(tiny_job()).environment
    assert [each["commit"] for each in (*found["resumed_from"], found)] == ["a", "b", "c"]


def test_a_run_that_cannot_be_discarded_is_not_passed_off_as_new(tiny_job, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    run = runner.execute(tiny_job())
    with monkeypatch.context() as patch:
        patch.setattr("os.unlink", refuse)
        with pytest.raises(PermissionError):
            runner.discard(run.id)


def test_an_empty_name_is_not_the_only_run(tiny_job):
    runner.execute(tiny_job())
    with pytest.raises(UserError, match="empty"):
        records.find("")


def test_episodes_of_a_newer_format_are_refused(tiny_job):
    record = runner.execute(tiny_job())
    np.savez(record.folder / records.EPISODES, format=2, **{record.scores[0].key: np.zeros(6)})
    with pytest.raises(UserError, match="newer fsbench"):
        record.episode_accuracies(record.scores[0])


@pytest.mark.parametrize(("keep", "chosen"), [("best", 2), ("last", 4)])
def test_validation_chooses_the_weights(tiny_job, monkeypatch, keep, chosen):
    validator, weights = training_run.validator, {}

    def rigged(context, data):
        def validate(step):
            weights[step] = tensors.fingerprint(context.model.state_dict())
            return validator(context, data)(step).model_copy(update={"accuracy": [50, 70, 70, 60][step - 1]})

        return validate

    monkeypatch.setattr(training_run, "validator", rigged)
    record = runner.execute(tiny_job("pn", {"validation": {"count": 4, "keep": keep}}))
    assert record.validation.step == chosen
    assert tensors.fingerprint(load_model(record).state_dict()) == weights[chosen]
    assert len(set(weights.values())) == 4


def test_test_images_are_not_opened_before_training_ends(tiny_job, monkeypatch):
    events, split = [], store.Dataset.split

    class Watcher(Observer):
        def scoring(self):
            events.append("trained")

    monkeypatch.setattr(
        store.Dataset, "split", lambda d, name, size: events.append(name) or split(d, name, size)
    )
    runner.execute(tiny_job("pn", {"seed": 71}), Watcher())
    assert events == ["train", "val", "val", "trained", "test"]


def test_a_diverged_run_has_no_score(tiny_job):
    job = tiny_job("pn", {"lr": 1e30, "head.metric": "euclidean"})
    with pytest.raises(UserError, match=r"diverged.*lower rate"):
        runner.execute(job)
    record = records.existing(job.spec.id)
    assert (record.status, record.scores) == ("failed", [])
    assert "diverged" in record.error


def test_running_out_of_memory_names_the_option(tiny_job, monkeypatch):
    def step(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "step", step)
    with pytest.raises(UserError, match=r"runtime\.recompute=true"):
        runner.execute(tiny_job())


def test_the_callers_random_numbers_are_left_alone(tiny_job):
    before = torch.get_rng_state()
    runner.execute(tiny_job())
    assert torch.get_rng_state().equal(before)


def test_a_record_has_the_documented_fields_and_no_path(tiny_job, tmp_path):
    text = (runner.execute(tiny_job()).folder / records.RECORD).read_text()
    record = json.loads(text)
    assert {"format", "id", "status", "spec", "dataset", "environment", "validation"} <= record.keys()
    assert (record["train"]["steps"], record["train"]["images_per_step"]) == (4, 12)
    assert {"commit", "dirty", "device", "torch"} <= record["environment"].keys()
    assert tmp_path.parent.name not in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ("[]", "damaged"),
        ('{"format": 1}', "damaged: id"),
        ('{"format": 2}', "newer fsbench"),
    ],
)
def test_a_record_that_does_not_open_is_named_and_kept(tiny_job, text, message):
    path = runner.execute(tiny_job()).folder / records.RECORD
    path.write_text(text)
    with pytest.raises(UserError, match=message):
        runner.execute(tiny_job())
    assert path.read_text() == text
    assert records.read_all()[0] == []


def test_a_reference_record_is_never_taken_for_a_finished_run(tiny_job, results, steps_taken):
    runner.execute(tiny_job())
    (results / "runs").rename(results / "reference")
    assert len(records.read_all()[0]) == 1
    runner.execute(tiny_job())
    assert len(steps_taken) == 8
    assert len(records.read_all()[0]) == 1


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_the_fused_optimiser_of_a_gpu_takes_the_same_steps_even_if_a_gradient_comes_late(name):
    def trained(fused):
        early, late = (torch.nn.Parameter(torch.tensor([1.0, -2.0])) for _ in range(2))
        optimizer = build_optimizer(Optimizer(name=name), [early, late], fused)
        for step in range(4):
            (early * late if step else early).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        return early, late

    torch.testing.assert_close(trained(fused=True), trained(fused=False))


def test_schedules():
    rates = [learning_rate(Optimizer(), index, 15_000) for index in (0, 4999, 5000, 9999, 10_000)]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 0.01, 0.001])
    cosine = Optimizer(schedule="cosine", warmup=0.02)
    assert [learning_rate(cosine, index, 100) for index in (0, 50)] == pytest.approx([0.05, 0.05])

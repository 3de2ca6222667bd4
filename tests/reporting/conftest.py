"""Records with chosen scores, written without training anything."""

import csv
import io
from functools import cache

import numpy as np
import pytest

from fsbench import records
from fsbench.evaluation.intervals import mean_and_ci95
from fsbench.files import digest
from fsbench.overrides import merge, nest
from fsbench.planning import plan
from fsbench.records import Record, Score

WAYS, QUERIES, EPISODES = 5, 16, 40


@cache
def recipe_spec(method, preset):
    """As `run` plans it on a dataset whose card sets nothing."""
    from fsbench import catalog

    size = {key: value for key, value in catalog.preset(preset).items() if key.endswith("_size")}
    return plan(method, "demo", preset=preset, settings=size | {"precision": "float32"}).spec.model_dump(
        mode="json"
    )


def add_score(record, shots, accuracy, dataset, fingerprint, benchmark, noise, **fields):
    """Episodes differ in difficulty alike for every model, and each model adds `noise` of its own."""
    test = {
        "split": "test",
        "ways": WAYS,
        "queries": QUERIES,
        "episodes": EPISODES,
        "episode_seed": 0,
        "excluded": [],
    }
    head = dict(record.spec["head"])
    test |= {key: fields.pop(key) for key in list(fields) if key in test}
    fields = {"head": head.pop("name"), "head_settings": head} | fields
    total, count = test["ways"] * test["queries"], test["episodes"]
    own = np.random.default_rng(int(digest([record.run or record.id, shots]), 16)).integers(
        -noise, noise + 1, count
    )
    correct = round(accuracy * total / 100) + np.resize([-4, 4], count) + own
    episodes_id = digest([fingerprint, shots, test])

    def summary(right):
        return dict(zip(("accuracy", "ci95"), mean_and_ci95(right * 100 / total), strict=True))

    score = Score(
        dataset=dataset, fingerprint=fingerprint, benchmark=benchmark, shots=shots, episodes_id=episodes_id,
        disjoint=summary(correct[:6] + 1) | {"episodes": 6}, **test, **summary(correct), **fields,
    )  # fmt: skip
    record.add_score(score, correct, correct[:6] + 1)


@pytest.fixture
def make():
    """make("vlcl", 50, {"beta": 1}) is a finished run that scores 50 at one shot and 60 at five."""

    def run(
        method,
        accuracy,
        settings=None,
        *,
        dataset="cars",
        preset="cpu",
        copy=None,
        benchmark=False,
        noise=0,
        **test,
    ):
        fingerprint = copy or digest(dataset)
        spec = merge(recipe_spec(method, preset), nest(settings or {}))
        spec |= {"dataset": dataset, "fingerprint": fingerprint}
        name = f"{method}-{digest(spec)}"
        source = {"name": dataset, "fingerprint": fingerprint, "benchmark": benchmark}
        record = Record(
            id=name, status="finished", spec=spec, folder=records.run_folder(name),
            dataset=source | {"differences": [] if benchmark else ["it is small"]},
            environment={"device": "Some CPU", "threads": 2}, train={"seconds": 90},
        )  # fmt: skip
        for shots, gain in (1, 0), (5, 10):
            add_score(record, shots, accuracy + gain, dataset, fingerprint, benchmark, noise, **test)
        record.write()
        return record

    return run


@pytest.fixture
def rescore():
    """rescore(run, 55, dataset="cub") is the record of `fsbench eval`."""

    def evaluate(run, accuracy, dataset=None, **test):
        dataset = dataset or run.dataset.name
        name = f"eval-{digest([run.id, dataset, test, accuracy])}"
        source = run.dataset.model_copy(update={"name": dataset, "fingerprint": digest(dataset)})
        changes = {"id": name, "kind": "eval", "run": run.id, "dataset": source, "scores": []}
        record = run.model_copy(update=changes | {"folder": records.run_folder(name)})
        for shots, gain in (1, 0), (5, 10):
            add_score(record, shots, accuracy + gain, dataset, source.fingerprint, False, 0, **test)
        record.write()
        return record

    return evaluate


@pytest.fixture
def rows(cli):
    """rows("table", ...) is a command's CSV as dictionaries."""

    def read(*arguments):
        status, out, err = cli(*arguments, "--format", "csv")
        assert status == 0, err
        return list(csv.DictReader(io.StringIO(out)))

    return read

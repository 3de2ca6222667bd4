"""Class retrieval against scikit-learn, and its way into records."""

import json

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score
from sklearn.neighbors import NearestNeighbors

from fsbench import evaluator, runner
from fsbench.data.batches import Images
from fsbench.data.prepare import find
from fsbench.errors import UserError
from fsbench.evaluation import retrieval
from fsbench.evaluation.features import embed
from fsbench.evaluation.retrieval import class_retrieval
from fsbench.model import load_model


@pytest.mark.parametrize("seed", range(3))
def test_recall_and_map_agree_with_scikit_learn(seed, monkeypatch):
    monkeypatch.setattr(retrieval, "_BATCH_VALUES", 2000)
    random = np.random.default_rng(seed)
    labels = np.append(random.integers(0, 7, 89) * 3, 50)  # the last image has no classmate: it is no query
    features = random.normal(size=(51, 6))[labels] + random.normal(size=(90, 6))
    found = class_retrieval(torch.tensor(features), labels)

    distances, rows = (
        each[:-1] for each in NearestNeighbors(n_neighbors=89, metric="cosine").fit(features).kneighbors()
    )
    right = labels[rows] == labels[:-1, None]
    assert found["queries"] == 89
    for k in 1, 2, 4, 8:
        assert found[f"recall@{k}"] == pytest.approx(100 * right[:, :k].any(1).mean(), abs=1e-3)
    expected = np.mean([average_precision_score(*query) for query in zip(right, -distances, strict=True)])
    assert found["map"] == pytest.approx(100 * expected, abs=1e-3)


def test_nmi_is_that_of_the_evident_clusters():
    features = torch.eye(2).repeat_interleave(4, 0)
    assert class_retrieval(features, np.array([0, 0, 0, 0, 1, 1, 1, 1]))["nmi"] == 100
    bits = 1 + 0.75 * np.log2(0.75) + 0.25 * np.log2(0.25)
    assert class_retrieval(features, np.array([0, 0, 0, 1, 1, 1, 1, 0]))["nmi"] == pytest.approx(
        100 * bits, abs=1e-3
    )


def test_the_interval_counts_classes():
    from scipy import stats

    angles = torch.tensor([0, 0.1, 1, 1.1, 2, 3, 2.1, 3.1])  # two classes find themselves, and two each other
    found = class_retrieval(torch.stack([angles.cos(), angles.sin()], 1), np.repeat(np.arange(4), 2))
    assert found["recall@1"] == 50
    assert found["ci95"] == pytest.approx(stats.t.ppf(0.975, 3) * stats.sem([100, 100, 0, 0]), abs=1e-3)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_collapsed_features_gain_nothing_from_rows_sorted_by_class():
    found = class_retrieval(torch.ones(40, 1), np.repeat(np.arange(4), 10))
    assert (found["recall@8"], found["nmi"]) == (0, 0)
    assert found["map"] == pytest.approx(100 * 9 / 39, abs=1e-3)


def test_a_run_is_scored_on_its_own_embedding_and_on_its_principal_components(tiny_job):
    run, data = runner.execute(tiny_job("mom", {"test.shots": []})), find("demo")
    encoder, splits = load_model(run).encoder, [data.split(name, 16) for name in ("train", "test")]
    train, test = (embed(encoder, Images(split.images, torch.device("cpu"))) for split in splits)
    assert run.retrieval[0]["map"] == pytest.approx(class_retrieval(test, splits[1].labels)["map"], abs=0.01)

    settings = {"test": {"retrieval": True, "shots": [], "pca": 3}}
    (entry,) = evaluator.evaluate(run.id, settings=settings)[0].retrieval
    reduced = torch.tensor(PCA(3).fit(train.double()).transform(test.double()))
    assert (entry["pca"], entry["dimensions"]) == (3, 3)
    assert entry["map"] == pytest.approx(class_retrieval(reduced, splits[1].labels)["map"], abs=0.01)
    with pytest.raises(UserError, match="more than the features' 64"):
        evaluator.evaluate(run.id, settings=settings | {"test.pca": 65})


def test_classes_seen_in_training_are_neither_queries_nor_answers(tiny_job, cli):
    run, data = runner.execute(tiny_job("pn")), find("demo")
    assert not run.retrieval
    status, out, _ = cli("eval", run.id, "--retrieval", "--split", "all", "--set", "test.shots=[]", "--json")
    (entry,) = json.loads(out)["retrieval"]
    assert (status, entry["excluded"]) == (0, list(data.counts("train")))
    assert entry["images"] == sum(data.counts("val").values()) + sum(data.counts("test").values())


def test_asking_a_finished_run_for_retrieval_adds_it_once(tiny_job):
    first, job = runner.execute(tiny_job("pn")), tiny_job("pn", {"test.retrieval": True})
    assert not runner.finished(job)
    second = runner.execute(job)
    assert (second.weights, second.scores, len(second.retrieval)) == (first.weights, first.scores, 1)
    assert runner.finished(job).retrieval == second.retrieval

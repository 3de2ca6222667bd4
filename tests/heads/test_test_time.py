"""The test-time heads against scikit-learn, and against their papers' equations, an episode at a time."""

import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import NearestCentroid, kneighbors_graph

from fsbench import catalog, runner
from fsbench.errors import UserError
from fsbench.settings.base import HeadSettings

VECTOR_HEADS = [name for name, head in catalog.components(HeadSettings).items() if head.input == "vectors"]
unit = F.normalize


def means(support, classes):
    return torch.stack([support[classes == number].mean(0) for number in range(3)])


def balanced_loss(logits, classes):
    return F.cross_entropy(logits, classes, 1 / classes.bincount())


def descend(start, loss, steps, lr):
    weights = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([weights], lr)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(unit(weights)).backward()
        optimizer.step()
    return unit(weights.detach())


def rectify(support, classes, query):
    shifted, rectified = query + means(support, classes).mean(0) - query.mean(0), []
    prototypes = means(support, classes)
    guesses = cosine_similarity(shifted, prototypes).argmax(1)
    for number, prototype in enumerate(prototypes):
        members = torch.cat([support[classes == number], shifted[guesses == number]])
        rectified.append(F.cosine_similarity(members, prototype[None]).softmax(0) @ members)
    return torch.stack(rectified)


def test_nearest(head, agrees):
    def oracle(support, classes, query):
        best = [cosine_similarity(query, support[classes == number]).max(1) for number in range(3)]
        return 10 * torch.stack([torch.tensor(column) for column in best], 1)

    agrees(head("nearest"), oracle)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_simpleshot(head, agrees, metric):
    simpleshot, training = head("simpleshot", metric=metric), 1 + torch.randn(30, 12)
    simpleshot.calibrate(training)

    def oracle(support, classes, query):
        support, query = (unit(part - training.mean(0)) for part in (support, query))
        centres = torch.tensor(NearestCentroid().fit(support.numpy(), classes.numpy()).centroids_)
        return 10 * query @ unit(centres).T if metric == "cosine" else -5 * torch.cdist(query, centres) ** 2

    agrees(simpleshot, oracle)


@pytest.mark.parametrize("penalty", [0.01, 1, 30])
def test_ridge(head, agrees, penalty):
    def oracle(support, classes, query):  # scikit-learn's targets are -1 and 1
        model = RidgeClassifier(penalty, class_weight="balanced").fit(unit(support), classes)
        return 5 * model.decision_function(unit(query))

    agrees(head("ridge", penalty=penalty), oracle)


@pytest.mark.parametrize("penalty", [0.01, 1, 30])
def test_logistic(head, agrees, penalty):
    def oracle(support, classes, query):
        model = LogisticRegression(C=1 / penalty, class_weight="balanced", tol=1e-10, max_iter=1000)
        return model.fit(unit(support), classes).decision_function(unit(query))

    agrees(head("logistic", penalty=penalty), oracle, tolerance=1e-3)


def test_finetune(head, agrees):
    def oracle(support, classes, query):
        support = unit(support)
        weights = descend(
            means(support, classes), lambda w: balanced_loss(3 * support @ w.T, classes), 30, 0.01
        )
        return 10 * unit(query) @ weights.T

    agrees(head("finetune", steps=30, lr=0.01, scale=3), oracle)


def test_tim(head, agrees):
    def oracle(support, classes, query):
        support, query = unit(support), unit(query)

        def loss(weights):
            chances = (7 * query @ weights.T).softmax(1)
            marginal, conditional = (torch.special.entr(p).sum(-1).mean() for p in (chances.mean(0), chances))
            return 0.5 * balanced_loss(7 * support @ weights.T, classes) - 2 * marginal + 0.3 * conditional

        return 7 * query @ descend(means(support, classes), loss, 30, 0.01).T

    weights = {"cross_entropy": 0.5, "marginal_entropy": 2, "conditional_entropy": 0.3}
    agrees(head("tim", steps=30, lr=0.01, scale=7, **weights), oracle)


def test_bd_cspn(head, agrees):
    def oracle(support, classes, query):
        return 10 * cosine_similarity(query, rectify(unit(support), classes, unit(query)))

    agrees(head("bd-cspn"), oracle)


def test_laplacianshot(head, agrees):
    def oracle(support, classes, query):
        query = unit(query)
        logits = unary = -(torch.cdist(query, rectify(unit(support), classes, query)) ** 2)
        links = torch.tensor(kneighbors_graph(query, 3).toarray())
        for _ in range(20):
            logits = unary + 0.7 * links @ logits.softmax(1)
        return logits

    agrees(head("laplacianshot", neighbours=3), oracle)


def test_pt_map(head, agrees):
    def transform(vectors):
        return unit(vectors.sign() * (vectors.abs() + 1e-6).sqrt())

    def oracle(support, classes, query):
        support, query = transform(support), transform(query)
        support, query = unit(support - means(support, classes).mean(0)), unit(query - query.mean(0))
        centres = means(support, classes)
        for _ in range(4):
            plan = (-3 * torch.cdist(query, centres) ** 2).exp()
            for _ in range(300):
                plan = unit(unit(plan, p=1, dim=0), p=1, dim=1)
            shares = unit(torch.cat([F.one_hot(classes), plan]), p=1, dim=0)
            centres = 0.8 * centres + 0.2 * shares.T @ torch.cat([support, query])
        return plan.log()

    agrees(head("pt-map", steps=3, sharpness=3), oracle, tolerance=2e-3)


@pytest.mark.parametrize("name", sorted({*VECTOR_HEADS} - {"pt-map"}))
def test_one_query_is_enough(head, name):
    support = 5 * torch.eye(3, 12)[None]
    for number in range(3):
        settings = {"outputs": 0} if name == "anil" else {}
        logits = head(name, **settings)(support, torch.eye(3)[None], support[:, [number]] + 0.1)
        assert logits.isfinite().all()
        assert logits.argmax() == number


@pytest.mark.parametrize("name", VECTOR_HEADS)
def test_the_size_of_a_class_is_no_prior(head, name):
    classes, looks = torch.tensor([0, 1, 1, 2, 2, 2, 2, 2]), 3 + torch.eye(3, 12)
    settings = {"outputs": 0} if name == "anil" else {}
    logits = head(name, **settings)(looks[classes][None], F.one_hot(classes)[None].double(), looks[None])
    assert logits[0].argmax(1).tolist() == [0, 1, 2]


def test_pt_map_refuses_fewer_queries_than_classes(head, batch):
    support, labels, query = batch.inputs
    with pytest.raises(UserError, match="equally among the 3 classes"):
        head("pt-map")(support, labels, query[:, :2])


@pytest.mark.parametrize("name", VECTOR_HEADS)
@pytest.mark.parametrize("size", [0, 100])
def test_dead_and_large_features_give_finite_scores(head, batch, name, size):
    support, labels, query = (part.float() for part in batch.inputs)
    assert head(name).float()(size * support, labels, size * query).isfinite().all()


def test_training_through_a_fitted_head_is_refused(tiny_job):
    with pytest.raises(UserError, match="fsbench eval RUN --head tim"):
        runner.execute(tiny_job("pn", {"head": "tim"}))
